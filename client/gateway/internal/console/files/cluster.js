import { get } from "./api.js";
import { byId, duration, element, isolated, say } from "./dom.js";

const pollEvery = 2000;
let polling = false;

function nextRefresh({ refresher, time }) {
  if (!refresher || refresher.stale) return "Unknown";
  if (refresher.paused) return "Paused";
  if (!refresher.next_refresh) return refresher.activity ? "Under way" : "Not scheduled";
  const seconds = (Date.parse(refresher.next_refresh) - Date.parse(time)) / 1000;
  return seconds > 0 ? `In ${duration(seconds)}` : "Due now";
}

function warnings({ refresher, time }) {
  if (!refresher) return ["The refresher has not been heard from."];
  return [
    refresher.stale && `The refresher was last heard ${duration((Date.parse(time) - Date.parse(refresher.heard)) / 1000)} ago. Brokers are not being replaced.`,
    refresher.overdue && `A refresh is overdue: ${refresher.overdue}`,
    ...(refresher.warnings ?? []),
  ].filter(Boolean);
}

function slot(broker, leader) {
  const [tone, state] = !broker.healthy ? ["high", "Unhealthy"] : broker.suspicion ? ["raised", "Suspected"] : broker.replacement ? ["", "Refreshing"] : ["good", "Healthy"];
  const remarks = [broker.problem, broker.suspicion, broker.replacement && `Being replaced by ${broker.replacement}`].filter(Boolean);
  return element(
    "li",
    { className: `card ${tone}` },
    element("div", { className: "card-head" }, element("strong", {}, `Slot ${broker.slot}`, broker.slot === leader && " · leader"), element("span", { className: "badge" }, state)),
    element("p", {}, broker.age_seconds === undefined ? "Age unknown" : `${duration(broker.age_seconds)} old`),
    element("p", { className: "meta" }, isolated(broker.instance)),
    ...remarks.map((remark) => element("p", { className: "meta" }, isolated(remark))),
  );
}

function show(status) {
  const facts = [
    ["Healthy brokers", `${status.brokers.filter((broker) => broker.healthy).length} of ${status.brokers.length}`],
    ["Epoch", status.epoch],
    ["Refreshes so far", status.refresher?.replacements ?? "Unknown"],
    ["Next refresh", nextRefresh(status)],
  ];
  const trouble = warnings(status);
  say("cluster-note", trouble.join("\n") || (status.refresher.activity ? `The refresher is busy: ${status.refresher.activity}` : "The refresher is watching."), trouble.length > 0);
  byId("facts").replaceChildren(...facts.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, String(value)))));
  byId("slots").replaceChildren(...status.brokers.map((broker) => slot(broker, status.leader)));
}

// watchCluster asks the brokers only while someone is looking.
export async function watchCluster() {
  if (polling) return;
  for (polling = true; !byId("view-cluster").hidden && !document.hidden; ) {
    try {
      show(await get("status"));
    } catch (error) {
      say("cluster-note", error.message, true);
      byId("facts").replaceChildren();
      byId("slots").replaceChildren();
    }
    await new Promise((resolve) => setTimeout(resolve, pollEvery));
  }
  polling = false;
}

document.addEventListener("visibilitychange", watchCluster);
