import { expect, it, onTestFinished } from "vitest";
import { roomIn } from "../../src/engine/ports/run-store.js";
import { describeBackends } from "../support/backends.js";

const batch = (text, count = 1) => ({ count, bytes: Buffer.from(text) });
const stage = (index, successors = []) => ({
  count: `done:${index}`,
  open: successors.map(({ index, after }) => ({
    task: String(index),
    when: after.map((at) => [`done:${at}`, 1]),
  })),
});
const item = { count: "recorded:0", open: [{ task: "0.join", when: [["recorded:0", "width:0"]] }] };
const ids = (changes) => changes?.opened.map(({ task }) => task);
const asleep = (task, answer, notBefore = Date.now() + 3_600_000) => ({
  task,
  timer: { notBefore, answer, since: 0, until: notBefore },
});
const commitOf = (advance, log = [], values = new Map()) => ({ advance, log, values, models: [] });
const ending = (status) => ({
  pipeline: "p",
  status,
  log: [batch(status)],
  models: [],
  frees: status === "succeeded",
  closing: [],
  keepFor: 60_000,
});

describeBackends("the run store", (fresh) => {
  async function newRun(input = Buffer.from("input")) {
    const connection = fresh().connect(() => {});
    onTestFinished(() => connection.close());
    // A copy, since withS3 makes one.
    const runs = { ...connection.runs };
    const id = crypto.randomUUID();
    const spec = { version: 1, id, createdAt: Date.now(), deadline: Date.now() + 60_000 };
    await runs.create({
      spec,
      values: new Map([["$input", input]]),
      open: [{ task: "0" }],
    });
    const claim = (task, generation = 0, claimId = crypto.randomUUID()) =>
      runs.claim({ runId: id, task, generation }, claimId);
    const finish = async (task, advance, values) => {
      const [{ generation }] = await runs.tickets(id, [task]);
      return ids(await runs.commit((await claim(task, generation)).lease, commitOf(advance, [], values)));
    };
    const answer = (wait, digest = "yes", early = false) =>
      runs.answer(id, { id: wait, bytes: Buffer.from(digest), digest, early });
    const log = async () =>
      (await runs.readLog(id, 0)).entries.map((entry) => `${entry.lastSeq} ${String(entry.bytes)}`);
    return { runs, id, claim, finish, answer, log };
  }

  it("lets only the latest claim write", async () => {
    const { runs, id, claim, log } = await newRun();
    const [stale, current] = [await claim("0"), await claim("0")];
    expect([stale.crashes, current.crashes]).toEqual([0, 1]);
    expect(await runs.holds(stale.lease)).toBe(false);
    expect(await runs.append(stale.lease, 1, [batch("stale")])).toBeUndefined();
    expect(
      await runs.commit(
        stale.lease,
        commitOf(stage(0), [batch("stale")], new Map([["k", Buffer.from("v")]])),
      ),
    ).toBeUndefined();
    expect(await runs.end(id, ending("succeeded"), stale.lease)).toBeUndefined();
    await runs.release(stale.lease);
    expect(await runs.load(id, ["k"])).toEqual([undefined]);
    expect(ids(await runs.commit(current.lease, commitOf(stage(0), [batch("current", 2)])))).toEqual([]);
    expect(await log()).toEqual(["2 current"]);
  });

  it("takes each write once when it is repeated", async () => {
    const { runs, id, claim, log } = await newRun();
    const { lease } = await claim("0");
    await runs.append(lease, 1, [batch("a")]);
    await runs.append(lease, 1, [batch("a")]);
    const commit = commitOf(stage(0, [{ index: 1, after: [0] }]), [batch("b")]);
    expect([await runs.commit(lease, commit), await runs.commit(lease, commit)].map(ids)).toEqual([
      ["1"],
      undefined,
    ]);
    expect(await claim("0")).toBeUndefined();
    expect([await runs.end(id, ending("cancelled")), await runs.end(id, ending("failed"))].map(ids)).toEqual([
      [],
      undefined,
    ]);
    expect(await log()).toEqual(["1 a", "2 b", "3 cancelled"]);
    expect(await runs.tickets(id)).toEqual([]);
  });

  it.each([16_384, 16_385, 32_768, 300_000])(
    "keeps values of %i bytes, beside text and small ones",
    async (size) => {
      const large = Buffer.alloc(size, "$2\r\n\xff", "latin1");
      const { runs, id, claim, log } = await newRun(large);
      const { input, lease } = await claim("0");
      const values = new Map([
        ["größe", large],
        ["empty", Buffer.alloc(0)],
        ["again", large],
      ]);
      await runs.commit(lease, commitOf(stage(0), [batch("é")], values));
      const [first, empty, again] = await runs.load(id, [...values.keys()]);
      expect([input, first, again].map((bytes) => large.equals(bytes))).toEqual([true, true, true]);
      expect(empty).toHaveLength(0);
      expect(await log()).toEqual(["1 é"]);
    },
  );

  it("returns the same lease to a claim that is repeated", async () => {
    const { claim } = await newRun();
    expect(await claim("0", 0, "claimId")).toEqual(await claim("0", 0, "claimId"));
  });

  it("counts apart the crashes of a task that was the suspect", async () => {
    const { runs, claim } = await newRun();
    await claim("0");
    expect(await runs.suspect((await claim("0")).lease, true)).toBe(true);
    const { lease, ...counts } = await claim("0");
    expect(counts).toMatchObject({ crashes: 2, loneCrashes: 1, afterCrash: true });
    await runs.suspect(lease, true);
    await runs.suspect(lease, false);
    expect(await claim("0")).toMatchObject({ crashes: 3, loneCrashes: 1 });
  });

  it("lets nobody take over a protected claim", async () => {
    const { runs, claim } = await newRun();
    const [stale, current] = [await claim("0"), await claim("0")];
    await runs.protect(stale.lease, 600_000);
    expect(await claim("0")).toBe("busy");
    await runs.release(current.lease);
    expect(await claim("0")).toMatchObject({ lease: { epoch: 3 } });
  });

  it("counts no crash for a task that was released", async () => {
    const { runs, claim } = await newRun();
    await runs.release((await claim("0")).lease);
    expect(await claim("0")).toMatchObject({ crashes: 0, lease: { epoch: 2 } });
  });

  it("readies a join only when all before it are done", async () => {
    const { finish } = await newRun();
    const join = [{ index: 3, after: [1, 2] }];
    expect(
      await finish(
        "0",
        stage(
          0,
          [1, 2].map((index) => ({ index, after: [0] })),
        ),
      ),
    ).toEqual(["1", "2"]);
    expect(await finish("2", stage(2, join))).toEqual([]);
    expect(await finish("1", stage(1, join))).toEqual(["3"]);
  });

  it("hands out a spread map's items through its window", async () => {
    const { finish } = await newRun();
    expect(await finish("0", { range: { path: "0", width: 3, window: 2 } })).toEqual(["0.0", "0.1"]);
    expect(await finish("0.1", item)).toEqual(["0.2"]);
    expect(await finish("0.2", item)).toEqual([]);
    expect(await finish("0.0", item)).toEqual(["0.join"]);
  });

  it("keeps few of a wide map's items waiting, and opens more as they start", async () => {
    const { runs, id, claim, finish } = await newRun();
    const waiting = await finish("0", { range: { path: "0", width: 500, window: 100 } });
    const counts = { width: 500, window: 100, handedOut: 4, started: 0, busy: 4 };
    expect(waiting).toHaveLength(4);
    while (waiting.length > 0) {
      const task = waiting.shift();
      const { opened } = await claim(task);
      counts.started++;
      expect(opened).toHaveLength(roomIn(counts));
      counts.handedOut = counts.busy += opened.length;
      expect(waiting.push(...ids({ opened }))).toBeLessThanOrEqual(40);
      // The worker may have died before it queued them.
      expect((await claim(task)).opened).toEqual(opened);
    }
    expect(await runs.tickets(id)).toHaveLength(100);
  });

  it("closes what is under a path, and nothing that only starts with the same digits", async () => {
    const { runs, id, claim, finish } = await newRun();
    const names = ["0.1", "0.1/2", "0.1/2.5/1", "0.10", "0.1r2", "0.2"];
    const values = new Map(names.map((name) => [name, Buffer.from(name)]));
    await finish(
      "0",
      { count: "done:0.1/0", open: [...names.map((task) => ({ task })), asleep("0.1/3.join", "a")] },
      values,
    );
    const late = await claim("0.1/2");
    await finish("0.2", { close: "0.1" });
    const left = ["0.10", "0.1r2"];
    expect((await runs.tickets(id)).map(({ task }) => task).sort()).toEqual(left);
    const stored = await runs.readCheckpoints(id);
    expect([[...stored.values.keys()].sort(), stored.counts.size]).toEqual([["$input", ...left, "0.2"], 0]);
    expect(await runs.commit(late.lease, commitOf({}))).toBeUndefined();
    expect(await runs.read(id)).toMatchObject({ asleep: 0, waits: 0 });
  });

  it("lets a task sleep until its time, or its first answer", async () => {
    const { runs, id, claim, finish, answer } = await newRun();
    expect([await answer("early"), await answer("early", "yes", true)]).toMatchObject([
      { status: "closed" },
      { status: "stored" },
    ]);
    await finish("0", {
      open: [asleep("1.join", "a"), asleep("2.join", "early"), asleep("3.join", "late", 1)],
    });
    expect(await claim("1.join")).toBeGreaterThan(3_000_000);
    expect(await runs.read(id)).toMatchObject({ asleep: 1, waits: 1 });
    expect(await claim("2.join")).toMatchObject({ timer: { answer: "early" } });
    expect(await answer("late", "yes", true)).toEqual({ status: "closed" });
    expect(await answer("a")).toMatchObject({
      status: "stored",
      opened: [{ task: "1.join", generation: 1 }],
    });
    expect(await answer("a", "no")).toEqual({ status: "answered", digest: "yes" });
    expect([await claim("1.join", 0), await claim("1.join", 1)]).toMatchObject([undefined, { waits: 0 }]);
  });

  it("gives the place of an item that sleeps to the next, and makes it wait for one when it wakes", async () => {
    const { runs, id, finish, answer } = await newRun();
    await finish("0", { range: { path: "0", width: 3, window: 1 } });
    expect(await finish("0.0", { open: [asleep("0.0/1.join", "a"), { task: "0.0/2" }] })).toEqual([
      "0.0/1.join",
      "0.0/2",
    ]);
    expect(await finish("0.0/2", {})).toEqual(["0.1"]);
    expect(ids(await answer("a"))).toEqual([]);
    expect(await runs.tickets(id, ["0.0/1.join"])).toMatchObject([{ held: true }]);
    expect(await finish("0.1", item)).toEqual(["0.0/1.join"]);
    expect(await finish("0.0/1.join", item)).toEqual(["0.2"]);
  });

  it("refuses, after a restart, the tickets and leases from before", async () => {
    const { runs, id, claim, log } = await newRun();
    const values = new Map([
      ["kept", Buffer.from("k")],
      ["dropped", Buffer.from("d")],
    ]);
    const first = { ...commitOf(stage(0, [{ index: 1, after: [0] }]), [], values), build: "old" };
    await runs.commit((await claim("0")).lease, first);
    const before = await claim("1");
    const restart = {
      spec: { ...before.spec, generation: 1 },
      replaces: 0,
      build: "new",
      keep: ["$input", "kept"],
      log: [batch("moved")],
    };
    expect([await runs.restart(restart), await runs.restart(restart)]).toEqual([true, false]);
    expect((await runs.load(id, ["kept", "dropped"])).map(String)).toEqual(["k", "undefined"]);
    expect(await claim("0", 0)).toBeUndefined();
    await runs.commit((await claim("0", 1)).lease, first);
    expect(await claim("1", 1)).toMatchObject({ build: "new", lease: { epoch: before.lease.epoch } });
    expect(await runs.commit(before.lease, commitOf(stage(1)))).toBeUndefined();
    expect(await log()).toEqual(["1 moved"]);
  });

  it("invalidates a ticket that was reissued", async () => {
    const { runs, id, claim } = await newRun();
    const [ticket] = await runs.tickets(id);
    expect([await runs.reissue(ticket), await runs.reissue(ticket)]).toEqual([
      { ...ticket, generation: 1 },
      undefined,
    ]);
    expect(await claim("0", 0)).toBeUndefined();
    expect(String((await claim("0", 1)).input)).toBe("input");
  });

  it.each([
    ["succeeded", "undefined"],
    ["failed", "value"],
  ])("when a run has %s, what it stored reads as %s", async (status, expected) => {
    const { runs, id, claim } = await newRun();
    await runs.commit(
      (await claim("0")).lease,
      commitOf(stage(0), [], new Map([["k", Buffer.from("value")]])),
    );
    await runs.end(id, ending(status));
    expect(String((await runs.load(id, ["k"]))[0])).toBe(expected);
  });
});
