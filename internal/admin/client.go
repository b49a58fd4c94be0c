package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/report"
	"github.com/portico-proxy/portico/internal/sockethttp"
)

// Timeout is how long a process may take to answer.
const Timeout = 30 * time.Second

// Client asks a running process for its reports.
type Client struct {
	// Name is what errors call the process.
	Name string
	// Get sends a request for a path and query.
	Get func(ctx context.Context, target url.URL) (Response, error)
}

// Response is an HTTP response that has been read whole.
type Response struct {
	Code int
	Body []byte
}

// ReadResponse closes the body.
func ReadResponse(r *http.Response) (Response, error) {
	defer func() { _ = r.Body.Close() }()
	body, err := io.ReadAll(r.Body)
	return Response{r.StatusCode, body}, err
}

func (r Response) text() string { return model.Text(strings.TrimSpace(string(r.Body)), 1024) }

// ClientAt takes its arguments as net.Dial does.
func ClientAt(network, address string) Client {
	return Client{Name: address, Get: func(ctx context.Context, target url.URL) (Response, error) {
		response, err := sockethttp.Do(ctx, network, address, http.MethodGet, "http://portico"+target.RequestURI(), Timeout)
		if err != nil {
			return Response{}, fmt.Errorf("no Portico answers at %s: %w", address, err)
		}
		return ReadResponse(response)
	}}
}

// Probe returns an error unless the route answers 200.
func (c Client) Probe(ctx context.Context, route string) error {
	response, err := c.Get(ctx, url.URL{Path: route})
	if err == nil && response.Code != http.StatusOK {
		err = fmt.Errorf("%s answers %d %s: %s", route, response.Code, http.StatusText(response.Code), response.text())
	}
	return err
}

// Status fetches the process's status.
func (c Client) Status(ctx context.Context) (report.Status, error) {
	return get(ctx, c, nil, func(s report.Status) bool { return s.Build != "" })
}

// Explain fetches the answer to a query.
func (c Client) Explain(ctx context.Context, q report.Query) (report.Explanation, error) {
	return get(ctx, c, url.Values{explainParameter: {q.String()}}, func(x report.Explanation) bool { return x.Query != "" })
}

// get fetches a report. isReport tells one from another program's JSON.
func get[T report.Status | report.Explanation](ctx context.Context, c Client, query url.Values, isReport func(T) bool) (value T, err error) {
	response, err := c.Get(ctx, url.URL{Path: "/status", RawQuery: query.Encode()})
	if err != nil {
		return value, err
	}
	switch response.Code {
	case http.StatusBadRequest, http.StatusInternalServerError, http.StatusServiceUnavailable:
		return value, fmt.Errorf("%s answers: %s", c.Name, response.text())
	case http.StatusOK:
		if err := json.Unmarshal(response.Body, &value); err != nil {
			return value, fmt.Errorf("reading the answer of %s: %w", c.Name, err)
		}
	}
	if !isReport(value) {
		return value, fmt.Errorf("what answers at %s is not Portico's admin interface", c.Name)
	}
	return value, nil
}
