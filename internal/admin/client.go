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

// Client asks a running process for its reports.
type Client struct {
	// Network and Address are as net.Dial takes them.
	Network, Address string
	// Via, if set, sends each request in place of a connection to Address, which then
	// only names the process in errors.
	Via func(ctx context.Context, path string, query url.Values) (*http.Response, error)
}

// Timeout is how long a process may take to answer.
const Timeout = 30 * time.Second

func (c Client) send(ctx context.Context, path string, query url.Values) (*http.Response, error) {
	if c.Via != nil {
		return c.Via(ctx, path, query)
	}
	target := url.URL{Scheme: "http", Host: "portico", Path: path, RawQuery: query.Encode()}
	response, err := sockethttp.Do(ctx, c.Network, c.Address, http.MethodGet, target.String(), Timeout)
	if err != nil {
		return nil, fmt.Errorf("no Portico answers at %s: %w", c.Address, err)
	}
	return response, nil
}

// Status fetches the process's status.
func (c Client) Status(ctx context.Context) (report.Status, error) {
	status, err := get[report.Status](ctx, c, nil)
	if err == nil && status.Build == "" {
		err = c.notPortico()
	}
	return status, err
}

// Explain fetches the answer to a query.
func (c Client) Explain(ctx context.Context, q report.Query) (report.Explanation, error) {
	explanation, err := get[report.Explanation](ctx, c, url.Values{explainParameter: {q.String()}})
	if err == nil && explanation.Query == "" {
		err = c.notPortico()
	}
	return explanation, err
}

func (c Client) notPortico() error {
	return fmt.Errorf("what answers at %s is not Portico's admin interface", c.Address)
}

func get[T report.Status | report.Explanation](ctx context.Context, c Client, query url.Values) (value T, err error) {
	response, err := c.send(ctx, "/status", query)
	if err != nil {
		return value, err
	}
	defer func() { _ = response.Body.Close() }()

	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusBadRequest, http.StatusInternalServerError, http.StatusServiceUnavailable:
		body, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return value, fmt.Errorf("%s answers: %s", c.Address, model.Text(strings.TrimSpace(string(body)), 1024))
	default:
		return value, c.notPortico()
	}
	if err := json.NewDecoder(response.Body).Decode(&value); err != nil {
		return value, fmt.Errorf("reading the answer of %s: %w", c.Address, err)
	}
	return value, nil
}
