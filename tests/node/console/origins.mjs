import assert from "node:assert/strict";
import { consoleURL, page } from "./page.mjs";

// A page of another origin tries each way that a browser has to POST a body to a path, to read, and to frame.
export async function foreign(path, body, ...foreignURLs) {
  for (const url of foreignURLs) await foreignPage(url, path, body);
}

async function foreignPage(foreignURL, path, body) {
  const target = new URL(path, consoleURL).href;
  await page.goto(foreignURL);
  const read = await page.evaluate(async ({ target, body, consoleURL }) => {
    const attempts = ["no-referrer", "origin"].flatMap((referrerPolicy) => [
      fetch(`${consoleURL}keys`, { referrerPolicy }),
      ...["cors", "no-cors"].flatMap((mode) => ["application/json", "text/plain"].map((type) =>
        fetch(target, { method: "POST", body, mode, referrerPolicy, headers: { "Content-Type": type } }))),
    ]);
    return (await Promise.allSettled(attempts)).filter(({ value }) => value?.ok).length;
  }, { target, body, consoleURL });
  assert.equal(read, 0);

  for (const policy of ["no-referrer", "origin"]) {
    await page.goto(foreignURL);
    await page.setContent(`<meta name="referrer" content="${policy}"><iframe src="${consoleURL}"></iframe>
      <form method="post" enctype="text/plain" action="${target}"><button>Send</button></form>`);
    assert.equal(await page.frames()[1].getByText("Create key").count(), 0);
    const [response] = await Promise.all([page.waitForResponse(target), page.getByText("Send").click()]);
    assert.ok([400, 403].includes(response.status()), `the form got HTTP ${response.status()}`);
    await page.waitForURL(target);
  }
}
