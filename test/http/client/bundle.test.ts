import { expect, it } from "vitest";
import { bundle } from "../../support/workerd.js";

it("bundles for a browser in under 16 KB, with its dependencies", async () => {
  const code = await bundle("src/http/client/index.ts");
  expect(Buffer.byteLength(code)).toBeLessThan(16_000);
  const bundled = await import(`data:text/javascript;base64,${Buffer.from(code).toString("base64")}`);
  expect(Object.keys(bundled).sort()).toEqual(["TensorlaneError", "createClient"]);
});
