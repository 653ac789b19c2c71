import assert from "node:assert/strict";
import { click, dialog, open, page } from "./page.mjs";

// Runs in the page. It lists what lies off the screen, and text whose contrast is below the 4.5 that WCAG asks for:
// https://www.w3.org/TR/WCAG22/#contrast-minimum
function inspect() {
  function luminance(colour) {
    const [r, g, b] = colour.match(/[\d.]+/g).map((n) => n / 255).map((n) => (n <= 0.04045 ? n / 12.92 : ((n + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  }
  function background(node) {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? background(node.parentElement) : colour;
  }
  const problems = [];
  for (const node of document.querySelectorAll("body :not(script, option, #bars *)")) {
    if (!node.checkVisibility()) continue;
    const name = `${node.tagName} ${node.textContent.slice(0, 40)}`;
    const { left, right } = node.getBoundingClientRect();
    if (left < 0 || right > document.documentElement.clientWidth) problems.push(`off the screen: ${name}`);
    const [darker, lighter] = [luminance(getComputedStyle(node).color), luminance(background(node))].sort((a, b) => a - b);
    const hasText = [...node.childNodes].some((child) => child.nodeType === Node.TEXT_NODE && child.data.trim());
    if (hasText && (lighter + 0.05) / (darker + 0.05) < 4.5) problems.push(`hard to read: ${name}`);
  }
  return { problems, brightness: luminance(background(document.body)) };
}

async function inspectEachWay(what) {
  for (const width of [360, 1024, 1280]) {
    await page.setViewportSize({ width, height: 740 });
    for (const colorScheme of ["light", "dark"]) {
      await page.emulateMedia({ colorScheme });
      const { problems, brightness } = await page.evaluate(inspect);
      assert.deepEqual(problems, [], `${what}, ${colorScheme}, ${width} wide`);
      assert.equal(brightness > 0.5, colorScheme === "light");
    }
  }
}

// The account has a long name, a key and a refusal.
export async function layout(account) {
  for (const view of ["overview", "keys", "accounts", "usage", `caller?${new URLSearchParams({ account })}`]) {
    await open(view);
    await page.waitForFunction(() => [...document.querySelectorAll(".view:not([hidden]) section")].every((node) => node.dataset.state === "live"));
    await inspectEachWay(view);
  }
  await click(`Change a limit or quota of ${account}`);
  await inspectEachWay("the form for a limit");
  await click("Cancel", dialog);
  await page.setViewportSize({ width: 360, height: 740 });
  await click(`Create key for ${account}`);
  await inspectEachWay("the form for a key");
  await page.setViewportSize({ width: 360, height: 740 });
  await click("Create", dialog);
  await page.getByLabel("New key").waitFor();
  await inspectEachWay("a new key");
}
