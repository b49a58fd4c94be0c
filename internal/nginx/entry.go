package nginx

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/manifest/tree"
	"github.com/portico-proxy/portico/internal/model"
)

// entry is one line of a ConfigMap: LISTEN: namespace/service:port[:PROXY[:PROXY]].
type entry struct {
	origin       string // how messages name it
	listen       model.Port
	service      model.Name
	port         string // the Service port's number or name
	accept, send bool   // the PROXY protocol, from clients and to pods
}

func (e entry) byName() bool { return strings.Trim(e.port, "0123456789") != "" }

// parseEntries returns the entries of data that can be imported, and reports the rest.
func (r *Result) parseEntries(data []*tree.Node, protocol model.Protocol) []entry {
	var entries []entry
	last := map[uint16]*tree.Node{}
	for _, n := range data {
		if number, err := annotation.ParsePort(n.Key); err == nil {
			last[number] = n
		}
	}
	for _, n := range data {
		e := entry{origin: fmt.Sprintf("%s line %d, %s: %s", protocolWord(protocol), n.Line, model.Quote(n.Key), model.Quote(n.Text))}
		number, keyErr := annotation.ParsePort(n.Key)
		e.listen = model.Port{Number: number, Protocol: protocol}
		switch err := e.parseTarget(n.Text); {
		case keyErr != nil:
			r.skip(e, "the key is not a port from 1 to 65535")
		case last[number] != n:
			r.skip(e, fmt.Sprintf("line %d has the same port, and the last one counts", last[number].Line))
		case err != nil:
			r.skip(e, err.Error())
		case number == model.PlaceholderPort && protocol == model.TCP:
			r.skip(e, "no Service may listen on this port, which is the front Service's placeholder: choose another")
		default:
			if protocol == model.UDP && (e.accept || e.send) {
				e.accept, e.send = false, false
				r.note(e, "PROXY is left out: it has no effect on UDP, and ingress-nginx ignores it too")
			}
			entries = append(entries, e)
		}
	}
	return entries
}

func (e *entry) parseTarget(text string) error {
	fields := strings.Split(text, ":")
	for i := range fields {
		fields[i] = strings.TrimSpace(fields[i])
	}
	name, ok := model.ParseName(fields[0])
	if !ok || len(fields) < 2 || len(fields) > 4 {
		return errors.New("the value is not namespace/service:port[:PROXY[:PROXY]]")
	}
	e.service, e.port = name, fields[1]
	if !e.byName() {
		number, err := annotation.ParsePort(e.port)
		if err != nil {
			return errors.New("the Service port is not a name or a number from 1 to 65535")
		}
		e.port = strconv.Itoa(int(number))
	}
	// This is also what makes them safe in a shell command and in YAML.
	for _, label := range []string{name.Namespace, name.Name, e.port} {
		if len(validation.IsDNS1123Label(label)) > 0 {
			return fmt.Errorf("%s is not a valid name", model.Quote(label))
		}
	}
	flags := []*bool{&e.accept, &e.send}
	for i, word := range fields[2:] {
		if *flags[i] = strings.EqualFold(word, "PROXY"); !*flags[i] && word != "" {
			return fmt.Errorf("%s is neither PROXY nor empty", model.Quote(word))
		}
	}
	return nil
}
