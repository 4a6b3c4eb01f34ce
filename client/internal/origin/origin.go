// Package origin tells a local server's own callers from web pages that a browser happens to show.
package origin

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// Loopback reports whether a host is this machine by its very spelling, whatever DNS says.
func Loopback(host string) bool {
	address, _ := netip.ParseAddr(host)
	return address.IsLoopback() || strings.EqualFold(host, "localhost")
}

// AskedOfLoopback is false under DNS rebinding, where a page's own name comes to mean this machine.
func AskedOfLoopback(r *http.Request) bool { return Loopback((&url.URL{Host: r.Host}).Hostname()) }

// Same is stricter than http.CrossOriginProtection, which lets every GET through:
// at the gateway reading can write to the ledger, and holds a place among the streams.
func Same(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site == "same-origin" || site == "none"
	}
	origin := r.Header.Get("Origin")
	if origin == "" {
		return true
	}
	parsed, err := url.Parse(origin)
	return err == nil && parsed.Host != "" && strings.EqualFold(parsed.Host, r.Host)
}
