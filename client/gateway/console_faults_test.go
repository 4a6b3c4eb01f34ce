package gateway_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/gateway"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

func TestChromiumLiarsAndFailingBrokers(t *testing.T) {
	t.Parallel()
	b := startScreen(t)
	s := startSite(t, gateway.Options{})
	b.Open(s.URL())
	b.AwaitTexts("#pulse", "Live")

	// The refresher reads a feed too, and could find the liar out and replace it before the page does.
	s.cluster.StopRefresher()
	s.cluster.Compromise(2, fault.Tamper())
	// Only as the source is a liar sure to be named, and each load of the page draws the source anew.
	for i := 0; b.Eval(`document.getElementById("lied").hidden`) == "true"; i++ {
		if i == 100 {
			t.Fatal("the liar is never named")
		}
		b.Do(chromedp.Reload())
		b.AwaitTexts("#pulse", "Live")
		s.publish(threat(maps, "Scan", 0), threat(maps, fmt.Sprint("Attack ", i), 1))
		b.AwaitTexts("#feed .card:first-child :is(strong, .badge)", fmt.Sprint("Attack ", i, "|Threat 1"))
	}
	b.says("#lied", "The broker in slot 2 lied")
	b.look("liar")

	t.Log("the cluster screen leads with the verdict, and keeps a trace of a leader that died")
	s.cluster.StartRefresher()
	s.cluster.Refresh(2)
	b.view("cluster")
	b.AwaitTexts("#verdict-word, #slots .badge", "Healthy|Healthy|Healthy|Healthy|Healthy")
	b.says("#timeline .card-head", "Broker removedSlot 2")
	victim := s.cluster.Leader()
	status, err := s.client.Status(t.Context())
	check(t, err)
	s.cluster.Crash(victim)
	b.Await(fmt.Sprintf(`[...document.querySelectorAll("#timeline .card.raised")].some((e) => /^Broker removed.*%s/.test(e.textContent))`, status.Roster.Member(victim).Instance), "true")
	b.says("#timeline strong", "New leader")
	b.AwaitTexts("#verdict-word", "Healthy")
	b.says("#refreshers dd", "Active")
	b.AwaitTexts("#refreshers div:nth-child(2)", "StandbysNone")
	b.look("cluster")
	b.Eval(`document.getElementById("timeline").scrollIntoView()`)
	b.look("timeline")
	b.Eval("scrollTo(0, 0)")

	t.Log("evidence goes with the removal that it led to, and a kind that is new is still shown")
	b.Eval(`import("/console/timeline.js").then(({showTimeline}) => {
		const time = "2026-01-01T00:00:00Z", events = [{time, kind: "evicted", instance: "a"}, {time, kind: "moved_house", instance: "b"}];
		showTimeline(events, [{time, kind: "proof", accused: "a", detail: "two roots"}, {time, kind: "bad_block", accused: "b", accuser: "c"}]);
		window.drawn = [...document.querySelectorAll("#timeline :is(strong, .evidence)")].map((e) => e.textContent).join("|");
	})`)
	b.Await("drawn", "Evidence|Complaint of bad block, which may be false, from c|moved house|Broker removed|Proof: two roots")

	t.Log("standbys, a takeover and the cloud's trouble are shown, and a resize is no alarm")
	b.Eval(`void (window.realFetch = fetch, window.fetch = async (...call) => {
		const reply = await realFetch(...call);
		if (!reply.ok || !reply.url.includes("console/verdict")) return reply;
		const verdict = await reply.json(), {time} = verdict;
		Object.assign(verdict.status.refresher, {name: "north", standbys: ["south", "west"], last_cloud_error: "no route", evidence: []});
		return Response.json({...verdict, events: [{time, kind: "evicted", reason: "resize"}, {time, kind: "activated"}]});
	})`)
	b.AwaitTexts("#refreshers dd, #timeline .card:not(.raised) strong", "Active: north|south, west|no route|Refresher took over|Broker removed")
	b.Eval(`document.getElementById("refreshers").scrollIntoView()`)
	b.look("standbys")
	b.Eval("void (window.fetch = realFetch, scrollTo(0, 0))")

	t.Log("without a quorum all is stale, in plain words")
	s.cluster.StopRefresher()
	s.cluster.Crash(1)
	s.cluster.Crash(2)
	b.AwaitTexts("#verdict-word", "Unhealthy")
	b.says("#verdict-reasons", "Slot 1 gives no valid answer")
	b.AwaitTexts("#stale-title, #pulse", "Stale|The feed is stale. You may be missing alerts.")
	b.Await(`/rpc|dial|tcp|EOF/.test(document.body.innerText)`, "false")
	b.look("unhealthy")
	b.view("threats")
	b.says("#threats-note", "This is as of")
	s.cluster.Restart(1)
	s.cluster.Restart(2)
	b.AwaitTexts("#stale-title, #pulse", "Live")
}

func TestChromiumHungGateway(t *testing.T) {
	t.Parallel()
	b := startScreen(t)
	s := startSite(t, gateway.Options{})
	w := startWire(t, s)
	s.publish(threat(maps, "Before", 1), threat(weather, "Other", 1))
	b.Open(w.URL + "/#cluster")
	b.AwaitTexts("#pulse, #verdict-word", "Live|Healthy")

	w.frozen.Store(true)
	b.view("report")
	b.fillReport(maps, "Reported", "1\r")
	b.view("cluster")
	b.AwaitTexts("#verdict-word, #facts div:first-child dd, #slots .badge", "Out of date|Not known|Not known|Not known|Not known|Not known")
	b.AwaitTexts("#pulse", "Stale")
	b.look("frozen")
	b.view("feed")
	b.tap(fmt.Sprintf("#services [title=%q]", maps))
	b.says("#feed-note", "This is as of")
	b.view("report")
	b.says("#report-note", "It is not known whether this was published.")
	b.look("unknown")
	s.publish(threat(maps, "During", 1))

	t.Log("a filter that was chosen during the outage is complete before the feed is called live")
	w.cut.Store("/v1/notifications")
	b.view("feed")
	b.tap(`#levels [title="≥ 0.5"]`)
	w.frozen.Store(false)
	b.says("#feed-note", "Earlier alerts are missing")
	b.AwaitTexts("#pulse", "Loading")
	w.cut.Store("/v1/console/report")
	b.AwaitTexts("#pulse, "+feedTitles, "Live|During|Reported|Before")

	t.Log("a report is published once, through lost replies, a reload and two taps")
	b.view("report")
	b.Do(chromedp.Reload())
	b.AwaitTexts("#unsettled strong, #unsettled-count", "1|Reported")
	b.tap("#unsettled .resend")
	b.says("#report-note", "It is not known whether this was published.")
	w.cut.Store("")
	b.fillReport(maps+" ", "Reported", "1\r")
	b.AwaitTexts("#report-note, #unsettled strong", "This was already published to #pub at offset 3. Nothing was added.")
	b.fillReport(maps, "Twice", "1\r\r")
	b.says("#receipts strong", "Twice")
	b.tap("#publish")
	b.says("#report-note", "already published to #pub at offset 5")
	if published := s.history(""); len(published) != 5 {
		t.Fatalf("published %+v", published)
	}
	b.tap("#report-anew")
	b.says("#report-note", "Published to #pub at offset 6")

	t.Log("a Clear whose reply was lost does not swallow the Clear of the same threat when it comes back")
	b.view("threats")
	b.fill("#threat-search", "Other")
	for _, lost := range []string{"/v1/console/report", ""} {
		w.cut.Store(lost)
		b.AwaitTexts("#threats .badge", "Threat 1")
		b.tap("#threats .clear")
		b.tap("#confirm-yes")
		b.AwaitTexts("#threats .badge, #unsettled-count", "1|Clear")
		s.publish(threat(weather, "Other", 1))
	}
}

func TestChromiumAlertsErasedDuringAnOutage(t *testing.T) {
	t.Parallel()
	b := startScreen(t)
	s := startSiteOn(t, testbed.Start(t, testbed.Options{Retention: &api.Retention{Bytes: 256 << 10}}), gateway.Options{})
	b.Open(s.URL() + "/?service=" + maps)
	b.AwaitTexts("#pulse", "Live")
	check(t, s.Close())
	b.AwaitTexts("#pulse", "Stale")
	s.publish(threat(maps, "Erased", 1))
	s.eraseAll()
	s.start(gateway.Options{Listen: strings.TrimPrefix(s.URL(), "http://")})
	b.says("#missed", "Alerts since then may be missing.")
	b.AwaitTexts("#pulse", "Live")
	s.publish(threat(maps, "Later", 1))
	b.AwaitTexts(feedTitles, "Later")
}
