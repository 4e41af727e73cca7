import { expect, it } from "vitest";
import { minilmWeights } from "../pipelines/search-weights.js";
import { root } from "../support/cli.js";
import { testData } from "../support/data.js";
import { describeWith } from "../support/needs.js";
import { expectWorkingInstall, INSTALL_TIME_LIMIT, packed, succeed } from "./installed.js";
import { expectTypeScript5Compiles, expectWellFormed, packageTools } from "./published.js";

const SHIPPED =
  /^package\/(dist\/(src|pipelines)\/.*\.(js|d\.ts)|dist\/workers\/.*\.js|proto\/\w+\.proto|docs\/[\w-]+\.md|docs\/images\/[\w-]+\.(png|svg)|examples\/triton\/.*\.(py|pbtxt|txt)|examples\/(starter|deploy)\/[\w./]+|scripts\/install-triton(\.sh|\/\w+\.(py|txt))|scripts\/bundle-lambda\.mjs|serverless\.yml|(README|CHANGELOG)\.md|LICENSE|NOTICE|package\.json)$/;

describeWith([testData, minilmWeights, packageTools], "the tarball", () => {
  it("holds only the product, and works once installed", { timeout: INSTALL_TIME_LIMIT }, async () => {
    const tarball = await packed();
    const files = (await succeed(root, "tar", "-tzf", tarball)).trim().split("\n");
    expect(files.filter((file) => !SHIPPED.test(file) || file.includes("/stale."))).toEqual([]);
    expect(files).toContain("package/examples/triton/distilgpt2/1/model.py");
    expect(files).toContain("package/scripts/install-triton/requirements.txt");
    await expectWellFormed(tarball);
    await expectTypeScript5Compiles(await expectWorkingInstall(tarball));
  });
});
