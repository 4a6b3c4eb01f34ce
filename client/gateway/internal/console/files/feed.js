import { channel, get } from "./api.js";
import { actions, card, threatTone, typeName } from "./card.js";
import { current, threats } from "./current.js";
import { byId, element, isolated, recall, remember, say, showList } from "./dom.js";
import { receiptOf } from "./report.js";

const mostShown = 100;
const mostServices = 100;
const searchFrom = 8;

// A filter is {service, type}. The selection is a filter, or {subscribed: true} for all the subscriptions.
let selection = recall(`selection.${channel}`, {});
let subscriptions = recall(`subscriptions.${channel}`, []);
let shown = [];
let loading = null;
let trouble = "";

const keyOf = (filter) => JSON.stringify([filter.subscribed, filter.service, filter.type]);
const label = (filter) => (filter.subscribed ? "My subscriptions" : [filter.service, filter.type && typeName(filter.type)].filter(Boolean).join(" · ") || "All alerts");
const filters = () => (selection.subscribed ? subscriptions : [selection]);
const matches = (n) => filters().some(({ service, type }) => (!service || n.service === service) && (!type || n.type === type));
const isSubscribed = () => subscriptions.some((filter) => keyOf(filter) === keyOf(selection));

function trim() {
  shown = [...new Map(shown.map((n) => [n.offset, n])).values()].sort((a, b) => b.offset - a.offset).slice(0, mostShown);
}

// offer reports whether the notification belongs in the feed.
export function offer(n) {
  if (!matches(n)) return false;
  if (shown.push(n) > 10 * mostShown) trim();
  return true;
}

export async function loadFeed() {
  const attempt = (loading = {});
  [shown, trouble] = [[], ""];
  showFeed();
  // Naming the newest offset that is known spares the gateway a search for it.
  const to = [...current.values()].reduce((last, n) => (matches(n) ? Math.max(last, n.offset) : last), 0);
  try {
    for (const { service, type } of filters()) {
      const page = await get("notifications", { channel, service, type, to, order: "newest", limit: mostShown });
      if (loading !== attempt) return;
      shown.push(...page.notifications);
    }
  } catch (error) {
    if (loading !== attempt) return;
    trouble = `Earlier alerts could not be loaded: ${error.message}`;
  }
  loading = null;
  showFeed();
}

export const feedIsIncomplete = () => trouble !== "";

function select(filter) {
  selection = filter;
  remember(`selection.${channel}`, selection);
  loadFeed();
}

function showChips(id, chips) {
  showList(
    byId(id),
    chips,
    (chip) => keyOf(chip.filter),
    (chip) => element("button", { title: chip.text }, isolated(chip.text.replace(/^(★ )?https?:\/\/(?=.)/, "$1"))),
    (button, chip) => {
      button.className = chip.tone ?? "";
      button.setAttribute("aria-pressed", chip.pressed);
      button.onclick = () => select(chip.pressed && chip.back ? chip.back : chip.filter);
    },
  );
}

function showPickers() {
  const saved = [{}, ...(subscriptions.length > 0 ? [{ subscribed: true }] : []), ...subscriptions];
  showChips("subscriptions", saved.map((filter) => ({ filter, text: (filter.service ? "★ " : "") + label(filter), pressed: keyOf(filter) === keyOf(selection) })));
  byId("subscriptions").parentElement.hidden = saved.length === 1 && !selection.service && !selection.subscribed;

  const levels = new Map([...current.values()].filter((n) => n.service).map((n) => [n.service, 0]));
  for (const n of threats()) if (n.service) levels.set(n.service, Math.max(levels.get(n.service), n.value));
  const search = byId("service-search");
  search.hidden = levels.size < searchFrom;
  const services = [...levels.keys()].filter((service) => service.toLowerCase().includes(search.value.toLowerCase())).sort().slice(0, mostServices);
  if (selection.service && !services.includes(selection.service)) services.unshift(selection.service);
  showChips("services", services.map((service) => ({ filter: { service }, back: {}, text: service, tone: threatTone(levels.get(service)), pressed: service === selection.service })));
  byId("services").parentElement.hidden = levels.size === 0 && !selection.service;

  const { service } = selection;
  const types = new Set([...current.values()].filter((n) => n.service === service).map((n) => n.type));
  byId("type-picker").hidden = !service;
  showChips("types", [...types].sort().map((type) => ({ filter: { service, type }, back: { service }, text: typeName(type), pressed: type === selection.type })));
}

export function showFeed() {
  if (byId("view-feed").hidden) return;
  showPickers();
  trim();
  say("feed-title", label(selection));
  Object.assign(byId("follow"), { hidden: !selection.service, textContent: isSubscribed() ? "★ Unsubscribe" : "☆ Subscribe" });
  say("feed-note", trouble || (shown.length > 0 ? "" : loading ? "Loading…" : "Nothing here yet. New alerts appear as soon as they are verified."), trouble !== "");
  showList(byId("feed"), shown, (n) => `${n.cursor} ${Boolean(receiptOf(n))}`, (n) => card(n, { receipt: receiptOf(n) }));
}

byId("service-search").oninput = showFeed;

byId("follow").onclick = () => {
  subscriptions = isSubscribed() ? subscriptions.filter((filter) => keyOf(filter) !== keyOf(selection)) : [...subscriptions, selection];
  remember(`subscriptions.${channel}`, subscriptions);
  showFeed();
};

actions.narrow = (service) => {
  location.hash = "#feed";
  select({ service });
  byId("feed-title").focus();
};
