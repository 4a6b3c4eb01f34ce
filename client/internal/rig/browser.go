package rig

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/tocsin/tocsin/internal/testkit"
)

// A Browser is one tab of headless Chromium that can reach only 127.0.0.1. An uncaught exception in it fails the test.
type Browser struct {
	// Downloads is the folder that it saves files in.
	Downloads string

	t   *testing.T
	ctx context.Context
}

// StartBrowser runs one with the screen of a phone until the test ends.
func StartBrowser(t *testing.T) *Browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testkit.Program(t, "chromium", "chromium-browser", "google-chrome")), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.WSURLReadTimeout(Patience))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	b := &Browser{t: t, Downloads: t.TempDir()}
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(release)
	b.openTab(allocator)
	_, err := chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: b.Downloads})
	check(t, err)
	b.Do(chromedp.EmulateViewport(390, 844, chromedp.EmulateMobile))
	return b
}

// Do performs steps in order.
func (b *Browser) Do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, Patience)
	defer cancel()
	check(b.t, chromedp.Do(ctx, steps...))
}

// Open loads a page.
func (b *Browser) Open(url string) { b.t.Helper(); b.Do(chromedp.Navigate(url)) }

// Type presses keys, where "\t" is Tab and "\r" is Enter.
func (b *Browser) Type(keys string) { b.t.Helper(); b.Do(chromedp.KeyEvent(keys)) }

// Eval returns the value of a JavaScript expression, awaited, as text.
func (b *Browser) Eval(expression string) string {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, Patience)
	defer cancel()
	text, err := chromedp.Run(ctx, chromedp.Evaluate[string]("Promise.resolve("+expression+").then(String)", chromedp.EvalAwaitPromise))
	check(b.t, err)
	return text
}

// Await waits until an expression has a value. It outlasts a page that loads itself again.
func (b *Browser) Await(expression, want string) {
	b.t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(50 * time.Millisecond) {
		if got, err := b.tryEval(expression); err == nil && got == want {
			return
		} else if time.Now().After(deadline) {
			b.Screenshot("failure-" + b.t.Name())
			b.t.Fatalf("%s is %q (%v), not %q", expression, got, err, want)
		}
	}
}

// PreferDark switches the colour scheme that the page sees.
func (b *Browser) PreferDark() {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}},
	})
	check(b.t, err)
}

// Screenshot saves NAME.png in the folder $TOCSIN_SCREENSHOTS, if that is set.
func (b *Browser) Screenshot(name string) {
	b.t.Helper()
	if dir := os.Getenv("TOCSIN_SCREENSHOTS"); dir != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		check(b.t, err)
		check(b.t, os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o600)) //nolint:gosec // the tester names the folder
	}
}
