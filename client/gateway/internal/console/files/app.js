import { channel, get, stream } from "./api.js";
import { typeName, typeNames } from "./card.js";
import { watchCluster } from "./cluster.js";
import { current, forget, load, note, showThreats } from "./current.js";
import { byId, element, say } from "./dom.js";
import { feedIsIncomplete, loadFeed, offer, showFeed } from "./feed.js";
import { searchHistory } from "./history.js";

const views = ["feed", "threats", "history", "report", "cluster"];
const repaintEvery = 100;
const retryAfter = 1000;

let repaint = null;
let newest = null;
// Why the feed cannot be trusted to be whole: because of the stream, or because what came before it is missing.
const doubts = { stream: "", past: "" };

function showSoon() {
  repaint ??= setTimeout(() => {
    repaint = null;
    showFeed();
    showThreats();
    if (newest) say("announcer", `New alert: ${newest.subtype || typeName(newest.type)}, ${newest.service}`);
    newest = null;
  }, repaintEvery);
}

function doubt(which, cause) {
  doubts[which] = cause;
  const stale = doubts.stream || doubts.past;
  byId("stale").hidden = !stale;
  say("stale-cause", stale);
  say("pulse", stale ? "Stale" : "Live");
  byId("pulse").className = `pulse ${stale ? "high" : "good"}`;
  document.title = stale ? "STALE · Tocsin" : "Tocsin";
}

const pause = () => new Promise((resolve) => setTimeout(resolve, retryAfter));

// loadPast runs after the stream has started, so that nothing falls between the two.
async function loadPast() {
  for (;;) {
    try {
      load(await get("latest", { channel }));
      doubt("past", "");
      showThreats();
      return await loadFeed();
    } catch (error) {
      doubt("past", `The current levels could not be loaded: ${error.message}`);
      await pause();
    }
  }
}

function heed(notice) {
  if (notice.notice === "lied") {
    byId("liar").hidden = false;
    say("liar", `The broker in slot ${notice.slot} lied at ${new Date().toLocaleTimeString()} and was outvoted. Nothing false is shown here.`);
  } else if (notice.notice === "stale") {
    doubt("stream", `No quorum vouches for it: ${(notice.detail ?? "the cause is not known").split(" (")[0]}.`);
  } else if (notice.notice === "fresh") {
    doubt("stream", "");
    if (feedIsIncomplete()) loadFeed();
  }
}

async function follow() {
  for (let lastId = ""; ; await pause()) {
    let opened = false;
    try {
      await stream(lastId, ({ id, event, data }) => {
        if (!opened) {
          opened = true;
          doubt("stream", "");
          if (!lastId) loadPast();
        }
        lastId = id ?? lastId;
        if (event === "notice") heed(data);
        else if (data) {
          note(data);
          if (offer(data)) newest = data;
          showSoon();
        }
      });
    } catch (error) {
      doubt("stream", error.message);
      if (["gap", "invalid", "refused"].includes(error.kind)) {
        lastId = "";
        forget();
      }
    }
  }
}

function showView() {
  const view = views.find((name) => location.hash === `#${name}`) ?? "feed";
  for (const name of views) byId(`view-${name}`).hidden = name !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  const services = new Set([...current.values()].map((n) => n.service));
  byId("known-services").replaceChildren(...[...services].slice(-500).map((value) => element("option", { value })));
  showFeed();
  showThreats();
  watchCluster();
  if (view === "history") searchHistory();
  return view;
}

window.addEventListener("hashchange", () => {
  byId(`view-${showView()}`).querySelector("h2").focus({ preventScroll: true });
  scrollTo(0, 0);
});

byId("known-types").append(...[...typeNames.keys()].map((value) => element("option", { value })));
byId("channel").value = channel;
byId("channel-form").onsubmit = (event) => {
  event.preventDefault();
  location.search = new URLSearchParams({ channel: byId("channel").value.trim() });
};
showView();
follow();
