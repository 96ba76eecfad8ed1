import assert from "node:assert/strict";
import { test } from "node:test";

import { client, TEST_SANDBOX } from "./support.js";

test("code keeps its variables, and an abort interrupts the cell", async () => {
  const box = await client.sandbox(`${TEST_SANDBOX}-code`, { template: "python", network: { mode: "none" } });
  const first = await box.runCode("from IPython.display import JSON; print('hi'); n = 1; JSON({'a_b': n})");
  assert.deepEqual([first.stdout, first.results[0]["application/json"], first.executionCount], ["hi\n", { a_b: 1 }, 1]);
  const control = new AbortController();
  await assert.rejects(async () => {
    const code = "import time; n = 2; print(flush=True); time.sleep(1234)";
    for await (const event of box.streamCode(code, { signal: control.signal })) {
      if (event.type === "stdout") control.abort();
    }
  }, { name: "AbortError" });
  assert.equal((await box.runCode("n / 0")).error.name, "ZeroDivisionError");
  const flood = await box.runCode("print('x' * 3_000_000)");
  assert.deepEqual([flood.stdout.length, flood.truncated], [1 << 20, true]);
  assert.equal((await box.restartContext()).id, (await box.contexts())[0].id);
});
