package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/gateway"
)

// post is for goroutines, which must not end the test.
func (s *site) post(ctx context.Context, query, body string) (got reply, err error) {
	request, err := http.NewRequestWithContext(ctx, "POST", s.URL()+"/v1/notifications"+query, strings.NewReader(body))
	if err != nil {
		return got, err
	}
	response, err := s.http.Do(request)
	if err != nil {
		return got, err
	}
	defer response.Body.Close()
	got.status = response.StatusCode
	return got, json.NewDecoder(response.Body).Decode(&got)
}

func TestCallersWhoShareASignatureEachGetTheirOwnAnswer(t *testing.T) {
	t.Parallel()
	s := startSite(t, gateway.Options{})
	s.applyPolicy(`
version: 1
channels:
  pub: {open: true, publish: {allow: "e.service != 'barred'"}}
limits:
  default: {size: 4KiB}
`)
	alert := func(service, value, rest string) string {
		return fmt.Sprintf(`{"service":%q,"type":"ContextChange","value":%q%s}`, service, value, rest)
	}
	s.call(http.StatusOK, "POST", "/v1/notifications", alert("first", "v", `,"id":"taken"`))
	const each = 12
	var callers sync.WaitGroup
	for i := range each {
		name := fmt.Sprint("good", i)
		for _, c := range []struct {
			status               int
			query, body, service string
		}{
			{200, "", alert(name, "v", fmt.Sprintf(`,%q:"mine"`, name)), name},
			{200, "", alert("twin", "v", `,"id":"twin"`), "twin"},
			{200, "", alert("first", "v", `,"id":"taken"`), "first"},
			{409, "", alert(name, "v", `,"id":"taken"`), name},
			{403, "", alert("barred", "v", ""), ""},
			{403, "", alert("large", strings.Repeat("x", 5000), ""), ""},
			{403, "?channel=none", alert("elsewhere", "v", ""), ""},
			{400, "?channel=%ff", alert("elsewhere", "v", ""), ""},
			{400, "?channel=" + strings.Repeat("c", 5000), alert("elsewhere", "v", ""), ""},
			{400, "", `[` + alert("cut", "v", "") + `,{"service":"cut`, ""},
			{400, "", "\xff\xfe{\x00\"\x00", ""},
			{400, "", `{"service":"a","Service":"b","SERVICE":"c"}` + "\r", ""},
		} {
			callers.Go(func() {
				got, err := s.post(t.Context(), c.query, c.body)
				if err != nil || got.status != c.status {
					t.Errorf("%.60q %.20s: status %d, not %d: %s %v", c.body, c.query, got.status, c.status, got.Message, err)
					return
				}
				for _, result := range got.Results {
					var receipt client.Receipt
					if receipt.UnmarshalJSON([]byte(result.Receipt)) != nil || receipt.Verify(s.cluster.File) != nil ||
						!strings.Contains(result.Receipt, fmt.Sprintf(`"service":%q`, c.service)) {
						t.Errorf("%s got the receipt %.300s", c.body, result.Receipt)
					}
				}
			})
		}
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*5*time.Millisecond)
			defer cancel()
			_, _ = s.post(ctx, "", alert(fmt.Sprint("gone", i), "v", ""))
		})
	}
	callers.Wait()
	seen, stayed := map[string]bool{}, 0
	for _, d := range s.history("limit=1000") {
		_, mine := d.Attributes[d.Service]
		if seen[d.Service] || mine != strings.HasPrefix(d.Service, "good") || len(d.Attributes) > 1 {
			t.Errorf("the ledger holds %+v", d)
		}
		if seen[d.Service] = true; !strings.HasPrefix(d.Service, "gone") {
			stayed++
		}
	}
	if stayed != each+2 {
		t.Errorf("the ledger holds %v", seen)
	}
}
