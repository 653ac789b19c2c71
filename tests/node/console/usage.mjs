import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { click, notices, open, page, rowsOf, section, see, step } from "./page.mjs";

const usage = section("Usage");
const rows = rowsOf("Usage");

async function downloaded() {
  const [file] = await Promise.all([page.waitForEvent("download"), click("Download CSV")]);
  assert.match(file.suggestedFilename(), /^mcpgate-usage-\d{4}-\d\d\.csv$/);
  return readFile(await file.path(), "utf8");
}

// Thirty accounts made one call each, and so did a keyless caller. The given account made two and was refused a third.
// The CSV is what `report --csv` prints.
export async function monthlyUsage(account, csv) {
  await open("usage");
  await see(usage, "1–25 of 32");
  assert.deepEqual(await usage.locator("dd").allTextContents(), ["33", "33", "0", "1"]);
  assert.deepEqual(await rows.first().locator("td").allTextContents(), [account, "2", "2", "0", "1"]);
  await see(rows, "(keyless)");
  assert.equal(await usage.getByRole("link", { name: "(keyless)" }).count(), 0);
  await click("Next", usage);
  await see(usage, "26–32 of 32");
  assert.equal(await downloaded(), `\ufeff${csv}`);

  await page.getByLabel("Group by").selectOption("tool");
  await see(rows, "search", /^33$/);
  assert.equal(await downloaded(), "tool,calls,units,errors,refused\nsearch,33,33,0,1\n");
  await page.getByLabel("Group by").selectOption("account,tool");
  await page.getByLabel("Only this account").fill("nobody");
  await see(usage, "check the spelling");
  await page.getByLabel("Only this account").fill(account);
  await see(rows, account, "search");

  const thisMonth = await page.getByLabel("Month").inputValue();
  await see(usage, `From ${thisMonth}-01`);
  await page.getByLabel("Month").fill("2024-02");
  await see(usage, "From 2024-02-01 to 2024-02-29", "The ledger has no tool call");
  await page.getByLabel("Month").fill(thisMonth);
  await rows.getByRole("link", { name: account }).click();
  await see(section(`Account ${account}`), "Stopped: rate_limited");

  await step("turn the ledger off");
  await open("usage");
  await see(usage, "Not loaded.", "add the line");
  await click("Download CSV");
  await see(notices, "The download failed.");
}
