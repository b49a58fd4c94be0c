package admin

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sockethttp"
)

// Probe returns an error unless the route answers 200.
func (c Client) Probe(ctx context.Context, route string) error {
	response, err := sockethttp.Do(ctx, c.Network, c.Address, http.MethodGet, "http://portico"+route, 30*time.Second)
	if err != nil {
		return fmt.Errorf("no Portico answers at %s: %w", c.Address, err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
	return fmt.Errorf("%s answers %s: %s", route, response.Status, model.Text(strings.TrimSpace(string(reason)), 1024))
}
