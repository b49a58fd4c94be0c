package admin

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// Probe returns an error unless the route answers 200.
func (c Client) Probe(ctx context.Context, route string) error {
	response, err := c.send(ctx, route, nil)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
	return fmt.Errorf("%s answers %s: %s", route, response.Status, model.Text(strings.TrimSpace(string(reason)), 1024))
}
