import { describe, expect, it } from "vitest";
import { tensorlane } from "../support/cli.js";
import { freePort } from "../support/scratch.js";
import { project } from "./project.js";

const unused = `127.0.0.1:${await freePort()}`;

const FILES = {
  "syntax.ts": "const fine = 1;\nconst broken: = 2;",
  "misnamed.ts": 'import { pipeline } from "tensorlane";\n\nexport default pipeline("a b", {}, () => 1);',
  "entry.ts": 'import "tensorlane/image";',
  "nothing.ts": "export const other = 1;",
  "typo.config.ts": 'export default { galery: "people" };',
  "kind.config.ts": 'export default { concurrency: "many" };',
  "redis.config.ts": `export default { redis: "${unused}" };`,
  "empty/notes.txt": "",
};

describe("a wrong call exits with 2, and says why on stderr", () => {
  it.each([
    ["frobnicate", /unknown command/],
    ["run faces a.txt --galery x", /Did you mean --gallery/],
    ["run face a.txt", /no pipeline "face".*"faces", .*"search"/],
    ["run words a.txt", /no pipeline "words". Name the file, words\.ts/],
    ["run entry.ts", /no "tensorlane\/image".*"tensorlane\/vision"/],
    ["run words.ts a.txt --input @absent.json", /@absent\.json must name a file of JSON.*ENOENT/],
    ["run faces", /needs a file for "image"/],
    ["run faces a.txt --json --events", /cannot be used with/],
    ["run faces a.txt --concurrency 0", /whole number/],
    ["run faces a.txt --input {top:1}", /--input is not JSON/],
    ["run faces a.txt --input [1]", /must be a JSON object/],
    ["run faces --file photo=a.txt", /no blob field "photo"/],
    ["run faces a.txt --file image=b.txt", /no blob field left.*tensorlane batch/],
    ["run faces a.txt --models nowhere", /nowhere is not a folder/],
    ["run faces a.txt --triton nonsense", /not a Triton address/],
    ["run faces a.txt --redis=", /--redis is empty/],
    ["run faces a.txt --prefix staging", /--prefix needs --redis/],
    ["run faces a.txt --annotate b.txt", /--annotate needs a folder/],
    ["run faces a.txt --redis ADDRESS --gallery g", /--gallery belongs on `tensorlane worker`/],
    ["run faces a.txt --redis ADDRESS --triton ADDRESS", /--triton belongs on `tensorlane worker`/],
    ["run faces a.txt --config redis.config.ts --models m", /config file.*--models belongs on.*--no-redis/],
    [
      "batch words.ts . --out o --redis ADDRESS --concurrency 4",
      /--concurrency belongs on `tensorlane worker`/,
    ],
    ["serve --redis ADDRESS --concurrency 4", /--concurrency belongs on `tensorlane worker`/],
    ["run faces a.txt --no-durable", /--no-durable needs --redis/],
    ["run pair.mjs a.txt", /--file first=FILE --file second=FILE/],
    ["run absent.ts", /no pipeline file absent\.ts/],
    ["run syntax.ts", /Unexpected token[^]*syntax\.ts:2/],
    ["run misnamed.ts", /"a b" cannot name a pipeline[^]*misnamed\.ts:3/],
    ["plan nothing.ts", /nothing\.ts has no pipeline as its default export/],
    ["plan faces --config typo.config.ts", /"galery".*The keys are.*gallery/],
    ["plan faces --config kind.config.ts", /concurrency: .*expected number/],
    ["plan faces --config absent.ts", /no config file absent\.ts/],
    ["worker words.ts", /Give --redis/],
    ["worker words.ts --redis ADDRESS --lane gpu", /No pipeline has a lane "gpu"/],
    ["models serve empty --grpc-port 0", /repository empty is empty/],
  ])("%s", async (call, reason) => {
    const ended = await tensorlane(call.replaceAll("ADDRESS", unused).split(" "), project(FILES));
    expect(ended).toEqual({ status: 2, stdout: "", stderr: expect.stringMatching(reason) });
  });
});

it("exits with 0 after --help", async () => {
  expect(await tensorlane(["--help"])).toMatchObject({ status: 0, stdout: expect.stringContaining("Usage") });
});
