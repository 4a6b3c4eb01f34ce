import { channel, get } from "./api.js";
import { card } from "./card.js";
import { byId, say } from "./dom.js";
import { receiptOf } from "./report.js";

const form = byId("history-form");
let search = null;

async function loadPage() {
  const mine = search;
  if (mine.busy) return;
  mine.busy = true;
  say("history-note", "Searching…");
  try {
    const page = await get("notifications", { ...mine.parameters, channel, order: "newest", limit: 50 });
    if (mine !== search) return;
    const cards = page.notifications.map((n) => card(n, { receipt: receiptOf(n) }));
    const cameFromButton = document.activeElement === byId("older");
    byId("history").append(...cards);
    if (cameFromButton) cards[0]?.querySelector("button, summary").focus();
    mine.parameters.to = page.next;
    byId("older").hidden = !page.more;
    const count = byId("history").childElementCount;
    say("history-note", count === 0 ? "Nothing matches." : `${count} shown, newest first.`);
  } catch (error) {
    if (mine === search) say("history-note", error.message, true);
  } finally {
    mine.busy = false;
  }
}

export function searchHistory() {
  const parameters = Object.fromEntries(new FormData(form));
  // The field names a minute, all of which is meant.
  parameters.to &&= new Date(Math.min(Date.parse(parameters.to) + 59_999, Date.now())).toISOString();
  search = { parameters };
  byId("history").replaceChildren();
  byId("older").hidden = true;
  loadPage();
}

form.onsubmit = (event) => {
  event.preventDefault();
  searchHistory();
};
byId("older").onclick = loadPage;
