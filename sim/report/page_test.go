package report

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/tocsin/tocsin/internal/testkit"
)

// pageFaults lists what a reader could not read: anything off the screen, lettering that is tiny, cut off or too faint,
// and a figure that does not show exactly one drawing in the colours of the theme.
const pageFaults = `(() => {
	const faults = new Set(), all = (selector) => [...document.querySelectorAll(selector)].filter((e) => e.checkVisibility());
	const brightness = (colour) => colour.match(/\d+/g).slice(0, 3).reduce((sum, part) => sum + Number(part), 0) / 765;
	const dark = matchMedia("(prefers-color-scheme: dark)").matches;
	document.querySelectorAll("details").forEach((details) => { details.open = true; });
	if (brightness(getComputedStyle(document.body).backgroundColor) < 0.5 !== dark) faults.add("the page ignores the theme");
	for (const e of all("html, figure, .table")) {
		if (e.scrollWidth > e.clientWidth) faults.add("it scrolls sideways: " + e.textContent.trim().slice(0, 30));
	}
	for (const figure of all("figure")) {
		const drawings = [...figure.querySelectorAll("svg")].filter((e) => e.checkVisibility());
		if (drawings.length !== 1) faults.add("a figure shows " + drawings.length + " drawings");
		for (const svg of drawings) {
			const frame = svg.getBoundingClientRect(), paper = getComputedStyle(svg.querySelector("path")).fill;
			if (paper !== getComputedStyle(figure).backgroundColor) faults.add("a plot ignores the theme");
			for (const text of svg.querySelectorAll("text")) {
				const box = text.getBoundingClientRect(), style = getComputedStyle(text);
				if (parseFloat(style.fontSize) * frame.width / svg.viewBox.baseVal.width < 10) faults.add("lettering is under 10 px");
				if (box.left < frame.left - 1 || box.right > frame.right + 1) faults.add("cut off: " + text.textContent);
			}
			if (Math.abs(brightness(getComputedStyle(svg.querySelector("text")).fill) - brightness(paper)) < 0.5) faults.add("a title is faint");
		}
	}
	return [...faults].join("; ");
})()`

func TestPagesCanBeReadInChromium(t *testing.T) {
	program := testkit.Program(t, "chromium")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.WSURLReadTimeout(5*time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	defer release()
	tab, closeTab := chromedp.NewContext(allocator)
	defer closeTab()

	for name, d := range map[string]*Document{
		"live":   Live("v1", []Run{collusion()}),
		"sweep":  modelled(t, 0, map[string][]string{"interval": {"off", "5m", "15m"}, "brokers": {"4", "7"}, "order": {"oldest", "random"}, "detect": {"0", "0.5"}}),
		"advice": modelled(t, 0.3, map[string][]string{"reach": {"image", "server"}}),
	} {
		path := filepath.Join(t.TempDir(), name+".html")
		testkit.Check(t, os.WriteFile(path, []byte(written(t, d.WriteHTML)), 0o600))
		testkit.Check(t, chromedp.Do(tab, chromedp.Navigate("file://"+path)))
		for _, theme := range []string{"light", "dark"} {
			testkit.Got(chromedp.Call(tab, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}},
			}))(t)
			for _, width := range []int64{320, 390, 620, 960, 1280} {
				testkit.Check(t, chromedp.Do(tab, chromedp.EmulateViewport(width, 800)))
				faults, err := chromedp.Run(tab, chromedp.Evaluate[string](pageFaults))
				if err != nil || faults != "" {
					t.Errorf("%s, %s, %d px: %s (%v)", name, theme, width, faults, err)
				}
			}
		}
	}
}
