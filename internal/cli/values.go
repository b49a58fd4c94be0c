package cli

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/app"
	"github.com/portico-proxy/portico/internal/model"
)

// The parsers of flag values. Their errors follow the flag's name and value, so
// they only say what would be right.

func parsePort(text string) (uint16, error) {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil || n == 0 {
		return 0, errors.New("want a port from 1 to 65535")
	}
	return uint16(n), nil
}

func parsePortRange(text string) (annotation.PortRange, error) {
	r, err := annotation.ParsePortRange(text)
	if err != nil {
		return r, errors.New("want a range of ports from 1 to 65535, such as 20000-29999")
	}
	return r, nil
}

// parsePortOrOff, parseCountOrUnset and parseDurationOrUnset read anything below
// zero as zero, as nodeport-proxy does.
func parsePortOrOff(text string) (uint16, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n > math.MaxUint16 {
		return 0, errors.New("want a port up to 65535, or 0 for none")
	}
	return uint16(max(n, 0)), nil
}

func parseCountOrUnset(text string) (uint32, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, errors.New("want a whole number")
	}
	return uint32(max(n, 0)), nil
}

// ParseCount reads a whole number above zero.
func ParseCount(text string) (uint32, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || n == 0 {
		return 0, errors.New("want a whole number above zero")
	}
	return uint32(n), nil
}

func parseDurationOrUnset(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, errors.New("want a duration with its unit, such as 30s or 5m")
	}
	return max(d, 0), nil
}

func parseDuration(text string) (time.Duration, error) {
	if strings.HasPrefix(text, "-") {
		return 0, errors.New("want a duration that is not negative")
	}
	return parseDurationOrUnset(text)
}

func parsePositiveDuration(text string) (time.Duration, error) {
	d, err := parseDurationOrUnset(text)
	if err == nil && d == 0 {
		return 0, errors.New("want a duration above zero")
	}
	return d, err
}

// ParseBytes reads a size as a container's limits have it.
func ParseBytes(text string) (uint64, error) {
	q, err := resource.ParseQuantity(strings.TrimSuffix(text, "B"))
	if err != nil || q.Sign() < 0 || !q.IsZero() && q.Value() < 1<<20 {
		return 0, errors.New("want a size of at least 1Mi, such as 512Mi or 2G")
	}
	return uint64(q.Value()), nil
}

// OneOf takes a keyword in any letter case.
func OneOf[T ~string](keywords ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		names := make([]string, len(keywords))
		for i, keyword := range keywords {
			if names[i] = string(keyword); strings.EqualFold(text, names[i]) {
				return keyword, nil
			}
		}
		last := len(names) - 1
		return "", fmt.Errorf("want %s or %s", strings.Join(names[:last], ", "), names[last])
	}
}

// OrNone lets a value be empty.
func OrNone[T any](parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (none T, err error) {
		if text == "" {
			return none, nil
		}
		return parse(text)
	}
}

// checked takes the text that one of the API's own validators accepts.
func checked(validate func(string) []string, want string) func(string) (string, error) {
	return func(text string) (string, error) {
		if len(validate(text)) > 0 {
			return "", errors.New("want " + want)
		}
		return text, nil
	}
}

// The parsers of Kubernetes names.
var (
	ParseNamespace = checked(validation.IsDNS1123Label, "a namespace's name: lower-case letters, digits and dashes")
	parseDomain    = checked(validation.IsDNS1123Subdomain, "lower-case letters, digits, dashes and dots")
	parseZone      = checked(validation.IsValidLabelValue, "auto, or a zone as in the label topology.kubernetes.io/zone")
	parseKey       = checked(validation.IsQualifiedName, "a name such as example.com/name")
	// An installation's name is the prefix of keys and also the value of labels.
	parseInstallation = checked(func(name string) []string {
		return append(validation.IsDNS1123Subdomain(name), validation.IsValidLabelValue(name)...)
	}, "at most 63 lower-case letters, digits, dashes and dots, with a letter or digit at each end")
	ParseServiceName = checked(validation.IsDNS1123Label, "a Service's name: lower-case letters, digits and dashes")
)

func parseService(text string) (model.Name, error) {
	name, ok := model.ParseName(text)
	if !ok {
		return model.Name{}, errors.New("want NAMESPACE/NAME")
	}
	if _, err := ParseNamespace(name.Namespace); err != nil {
		return model.Name{}, err
	}
	_, err := ParseServiceName(name.Name)
	return name, err
}

func parseBindAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil || address.Zone() != "" || address.IsMulticast() {
		return netip.Addr{}, errors.New("want an IP address of this host, without a port")
	}
	return address.Unmap(), nil
}

func parseNetwork(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Prefix(address.BitLen())
	}
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return netip.Prefix{}, errors.New("want a network such as 10.244.0.0/16")
	}
	return network.Masked(), nil
}

func parseHost(text string) (string, error) {
	if address, err := netip.ParseAddr(text); err == nil && address.Zone() == "" {
		return address.Unmap().String(), nil
	}
	// Digits and dots alone are a mistyped address, though they pass as a name.
	if _, err := parseDomain(strings.ToLower(text)); err != nil || strings.Trim(text, "0123456789.") == "" {
		return "", errors.New("want an IP address or a host name")
	}
	return strings.ToLower(text), nil
}

// ParseSocket reads HOST:PORT, :PORT or unix:PATH.
func ParseSocket(text string) (app.Socket, error) {
	if path, ok := strings.CutPrefix(text, "unix:"); ok {
		path, err := parseSocketPath(strings.TrimPrefix(path, "//"))
		return app.Socket{Network: "unix", Address: path}, err
	}
	host, port, err := net.SplitHostPort(text)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if err != nil || portErr != nil {
		return app.Socket{}, errors.New("want HOST:PORT, :PORT or unix:PATH")
	}
	return app.Socket{Network: "tcp", Address: text, Host: host, Port: uint16(number)}, nil
}

func parseSocketPath(path string) (string, error) {
	const longest = 107 // sockaddr_un, less its final zero
	if path == "" || len(path) > longest {
		return "", fmt.Errorf("want a socket's path of 1 to %d bytes", longest)
	}
	return path, nil
}
