import { expect, it } from "vitest";
import { toMilliseconds } from "../../src/core/util/duration.js";

it.each([
  [250, 250],
  [0.5, 0.5],
  [Number.POSITIVE_INFINITY, Number.POSITIVE_INFINITY],
  ["0s", 0],
  ["250ms", 250],
  ["30s", 30_000],
  ["1.1s", 1100],
  ["5m", 300_000],
  ["2h", 7_200_000],
  ["7d", 604_800_000],
  ["1h30m", 5_400_000],
  ["1 m 5 ms", 60_005],
])("reads %j as %d ms", (duration, milliseconds) => {
  expect(toMilliseconds(duration)).toBe(milliseconds);
});

it.each([
  "",
  " ",
  "30",
  "s",
  "-5s",
  "1 week",
  "5min",
  "5M",
  "1e3s",
  "1,5s",
  "1h30",
  "in 5s",
  null,
  undefined,
  true,
  {},
])("refuses %j", (duration) => {
  expect(toMilliseconds(duration)).toBeNaN();
});
