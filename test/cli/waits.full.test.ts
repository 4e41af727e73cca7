import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { jsonLines, launch, root, start, startWorker, tensorlane } from "../support/cli.js";
import { describeWith } from "../support/needs.js";
import { redisServer, startRedis } from "../support/redis.js";
import { project } from "./project.js";

const main = join(root, "dist/src/cli/main.js");

describeWith([redisServer], "a run that waits on Redis", () => {
  it("is listed, shown and answered, and holds up no other input", async () => {
    const server = await startRedis();
    onTestFinished(() => server.stop());
    const folder = project({ "a.txt": "one\u001b[2J\nforged" });
    const redis = ["--redis", server.url];
    const runs = (...args: string[]) => tensorlane(["runs", ...args, ...redis], folder);
    await startWorker(["approval.mjs", ...redis], folder);
    const run = start(
      ["run", "approval.mjs", "a.txt", "b.txt", "--json", "--concurrency", "1", ...redis],
      folder,
    );
    const shown = await run.prints("stderr", "s fou' JSON");

    const [second, first] = jsonLines(await runs("waits", "--json"));
    expect(first).toMatchObject({ id: "it's one", step: "ask", schema: { type: "number" } });
    const [table, record, list] = await Promise.all([runs("waits"), runs("show", first.runId), runs("list")]);
    for (const { stdout } of [table, record]) {
      expect(stdout).toContain("one\\u001b[2J");
      expect(stdout).not.toContain(first.shown.file.base64);
      expect(stdout).not.toMatch(/^forged/m);
    }
    expect(list.stdout).toMatch(/running, waiting.*needs an answer/);
    expect(await runs("answer", second.runId, second.id, "13")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("unlucky"),
    });
    expect(await runs("answer", second.runId, second.id, "yes")).toMatchObject({
      status: 2,
      stderr: expect.stringContaining("not JSON"),
    });
    expect((await runs("answer", second.runId, second.id, "-2")).status).toBe(0);

    const [, command = ""] = /Answer with: tensorlane (.*) JSON/.exec(shown) ?? [];
    expect(record.stdout).toContain(command);
    const answered = await launch("sh", ["-c", `"$0" "$1" ${command} 1`, process.execPath, main], folder)
      .ended;
    expect(answered.status, answered.stderr).toBe(0);
    expect(jsonLines(await run.ended).map(({ output }) => output)).toEqual([{ score: 1 }, { score: -2 }]);
  });
});

/** util-linux's `script` gives the command a terminal. */
function onTerminal(args: string) {
  const command = `exec "${process.execPath}" "${main}" run approval.mjs ${args}`;
  return launch("script", ["-qec", command, "/dev/null"], project());
}

it.runIf(process.platform === "linux")(
  "asks the terminal for each answer, until the schema takes it",
  async () => {
    const run = onTerminal("a.txt b.txt --json --concurrency 1");
    for (const [awaited, typed] of [
      ["as JSON:", "yes"],
      ["is not JSON", "13"],
      ["unlucky", "4"],
      ["text: four", "5"],
    ]) {
      await run.prints("stdout", awaited as string);
      run.child.stdin.write(`${typed}\r`);
    }
    const { status, stdout } = await run.ended;
    expect(status, stdout).toBe(0);
    expect(stdout).toMatch(/"score":4.*"score":5/s);
  },
);

it.runIf(process.platform === "linux").each(["\u0003", "\u0004"])(
  "cancels the run on the key %j",
  async (key) => {
    const run = onTerminal("a.txt --json");
    await run.prints("stdout", "as JSON:");
    run.child.stdin.write(key);
    expect(await run.ended).toMatchObject({
      status: 1,
      stdout: expect.stringContaining('"status":"cancelled"'),
    });
  },
);
