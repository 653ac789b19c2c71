// The browser that the scenarios share, and what they do with it most.
import assert from "node:assert/strict";
import { chromium } from "playwright-core";

const [executablePath, url, stepsURL] = process.argv.slice(3);
export const consoleURL = url;
export const browser = await chromium.launch({ executablePath, args: ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"] });
export const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, permissions: ["clipboard-read", "clipboard-write"] });
page.setDefaultTimeout(60_000);

// Faults collects what must never happen in the console.
export const faults = [];

// open loads a view of the console as from the address bar.
export async function open(view = "") {
  page.removeAllListeners();
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`));
  page.on("console", (message) => /Content Security|Trusted/i.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().replace("blob:", "").startsWith(new URL(consoleURL).origin) || faults.push(`requested ${request.url()}`));
  await page.goto("about:blank").then(() => page.goto(`${consoleURL}#${view}`));
  await page.locator("#services li").first().waitFor();
}

// step has the Go test do something outside the browser, and waits until it is done.
export async function step(name, argument = "") {
  assert.equal((await fetch(`${stepsURL}/${encodeURIComponent(name)}`, { method: "POST", body: argument })).status, 200);
}

export const section = (name) => page.getByRole("region", { name, exact: true });
export const rowsOf = (name) => section(name).locator("tbody tr");
export const dialog = page.getByRole("dialog");
export const notices = page.locator("#notices");
export const summary = page.locator("#caller-summary");
export const click = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
export const goTo = (view) => page.getByRole("navigation").getByRole("link", { name: view }).click();

// see waits until one of the elements shows all the texts.
export const see = (elements, ...texts) =>
  texts.reduce((found, hasText) => found.filter({ has: page.getByText(hasText).filter({ visible: true }) }), elements).first().waitFor();

export async function search(text) {
  await page.getByLabel("Find a caller").fill(text);
  await page.keyboard.press("Enter");
}

// find opens a caller's page, whose title is given.
export async function find(text, title) {
  await search(text);
  await section(title).getByRole("button", { name: "Reset usage" }).waitFor();
}

// confirm presses a button, then the one of its dialog, and waits for the notice of the outcome.
export async function confirm(opener, verb, outcome) {
  await click(opener);
  await click(verb, dialog);
  await see(notices, outcome);
}
