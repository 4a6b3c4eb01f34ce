// The last notification of each service, type and subtype, and the view of those that are threats.
import { card } from "./card.js";
import { byId, say, showList } from "./dom.js";

const mostKept = 20_000;
const mostShown = 300;

export const current = new Map();
let state = "loading";

export function note(n) {
  const key = JSON.stringify([n.service, n.type, n.subtype]);
  if (current.get(key)?.offset >= n.offset) return;
  current.delete(key);
  current.set(key, n);
  if (current.size > mostKept) {
    current.delete(current.keys().next().value);
    state = "partial";
  }
}

export function load({ notifications, more }) {
  state = more ? "partial" : "whole";
  notifications.toReversed().forEach(note);
}

export function forget() {
  current.clear();
  state = "loading";
}

export const threats = () => [...current.values()].filter((n) => n.type === "ThreatLevelChange" && typeof n.value === "number");

export function showThreats() {
  const all = threats().sort((a, b) => b.value - a.value || b.offset - a.offset);
  const standing = all.filter((n) => n.value > 0).length;
  Object.assign(byId("threat-count"), { hidden: standing === 0, textContent: standing > 99 ? "99+" : standing });
  if (byId("view-threats").hidden) return;
  const sentences = [
    state === "loading" ? "The levels are not known yet." : standing === 0 ? "No threat stands." : standing === 1 ? "1 threat stands." : `${standing} threats stand.`,
    all.length > mostShown && `The ${mostShown} highest are shown.`,
    state === "partial" && "There are too many subjects to follow here, so older ones are left out.",
  ];
  say("threats-note", sentences.filter(Boolean).join(" "), state === "partial");
  showList(byId("threats"), all.slice(0, mostShown), (n) => n.cursor, (n) => card(n, { bar: true }));
}
