package sdk

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// Shop calls the GraphQL Admin API of one Shopify store. It has no code for
// throttling: the transport reads the cost in each reply, and paces calls by it.
type Shop struct {
	client     *http.Client
	url, token string
}

// NewShop returns a client for the store at name.myshopify.com.
func NewShop(name, token string, options ...throttle.Option) (*Shop, error) {
	transport, err := throttle.New(providers.Auto(), options...)
	if err != nil {
		return nil, err
	}
	return &Shop{transport.Client(), "https://" + name + ".myshopify.com/admin/api/2026-01/graphql.json", token}, nil
}

const productsQuery = `query($search: String, $after: String) {
	products(first: 250, query: $search, after: $after) { nodes { title } pageInfo { hasNextPage endCursor } }
}`

// Titles returns the title of every product that a search finds, page by page.
func (s *Shop) Titles(ctx context.Context, search string) (titles []string, err error) {
	variables := map[string]string{"search": search}
	for {
		var data struct {
			Products struct {
				Nodes    []struct{ Title string }
				PageInfo struct {
					HasNextPage bool
					EndCursor   string
				}
			}
		}
		if err := s.query(ctx, productsQuery, variables, &data); err != nil {
			return nil, err
		}
		for _, product := range data.Products.Nodes {
			titles = append(titles, product.Title)
		}
		if !data.Products.PageInfo.HasNextPage {
			return titles, nil
		}
		variables["after"] = data.Products.PageInfo.EndCursor
	}
}

func (s *Shop) query(ctx context.Context, query string, variables map[string]string, data any) error {
	body, err := json.Marshal(map[string]any{"query": query, "variables": variables})
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("X-Shopify-Access-Token", s.token)
	resp, err := s.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()

	reply := struct {
		Data   any
		Errors json.RawMessage
	}{Data: data}
	if err := json.NewDecoder(resp.Body).Decode(&reply); err != nil {
		return fmt.Errorf("shopify: %s: %w", resp.Status, err)
	}
	if reply.Errors != nil || resp.StatusCode != http.StatusOK {
		return fmt.Errorf("shopify: %s: %s", resp.Status, reply.Errors)
	}
	return nil
}
