"use strict";
// What every page has: the theme, tabs, tooltips (data-tip), and figures as text.py writes them.
const byId = (id) => document.getElementById(id);
const grouped = (count) => count.toLocaleString("en-US");

function element(tag, text = "") {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function humanBytes(amount) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let power = 0;
  for (; amount >= 1024 && power < units.length - 1; power++) amount /= 1024;
  return `${amount.toFixed(power ? 1 : 0)} ${units[power]}`;
}

function humanSeconds(seconds) {
  if (seconds >= 1 || seconds === 0) return `${seconds.toFixed(2)} s`;
  return seconds >= 1e-3 ? `${(seconds * 1e3).toFixed(1)} ms` : `${(seconds * 1e6).toFixed(1)} us`;
}

byId("theme").addEventListener("click", () => {
  const state = document.documentElement.dataset;
  const dark = state.theme ? state.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  state.theme = dark ? "light" : "dark";
});

for (const tabs of document.querySelectorAll(".tabs")) {
  const panels = tabs.parentNode.querySelectorAll(".panel");
  tabs.addEventListener("click", ({ target }) => {
    if (target === tabs) return;
    [...tabs.children].forEach((button, index) => {
      button.setAttribute("aria-pressed", button === target);
      panels[index].hidden = button !== target;
    });
  });
}

document.addEventListener("pointermove", ({ target, clientX, clientY }) => {
  const tip = byId("tip");
  tip.textContent = target.dataset?.tip ?? "";
  tip.hidden = !tip.textContent;
  const x = Math.max(0, Math.min(clientX + 12, innerWidth - tip.offsetWidth - 20));
  const above = clientY - tip.offsetHeight - 10;
  tip.style.translate = `${x}px ${above < 0 ? clientY + 20 : above}px`;
});
