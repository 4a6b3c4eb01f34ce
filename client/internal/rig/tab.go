package rig

import (
	"context"
	"sync"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
)

// NewTab opens another tab of the same browser, in front. It shares local storage, but not session storage.
func (b *Browser) NewTab() *Browser {
	b.t.Helper()
	tab := &Browser{t: b.t, Downloads: b.Downloads}
	tab.openTab(b.ctx)
	tab.Front()
	tab.Do(chromedp.EmulateViewport(390, 844, chromedp.EmulateMobile))
	return tab
}

// openTab gives b a tab until the test ends, and watches it for uncaught exceptions.
func (b *Browser) openTab(parent context.Context) {
	var closeTab context.CancelFunc
	b.ctx, closeTab = chromedp.NewContext(parent)
	var watcher sync.WaitGroup
	b.t.Cleanup(func() { closeTab(); watcher.Wait() })
	messages := chromedp.Console(b.ctx)
	watcher.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			} else if message.Type == chromedp.ConsoleException {
				b.t.Errorf("%s:%d: %s", message.URL, message.Line+1, message.Text)
			}
		}
	})
}

// Front makes this the tab that is looked at.
func (b *Browser) Front() {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, page.BringToFront, cdp.Empty{})
	check(b.t, err)
}

// Allow grants every page a permission, such as "notifications".
func (b *Browser) Allow(permission string) {
	b.t.Helper()
	_, err := chromedp.CallBrowser(b.ctx, browser.SetPermission, browser.SetPermissionParams{Permission: &browser.PermissionDescriptor{Name: permission}, Setting: "granted"})
	check(b.t, err)
}

// tryEval is [Browser.Eval] for a page that may be loading. One that is sent just then can go unanswered, so it gives up soon.
func (b *Browser) tryEval(expression string) (string, error) {
	ctx, cancel := context.WithTimeout(b.ctx, 5*time.Second)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[string]("String("+expression+")"))
}
