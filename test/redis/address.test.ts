import { ReplyError } from "ioredis";
import { expect, it } from "vitest";
import { parseAddress } from "../../src/backends/redis/address.js";
import { translate } from "../../src/backends/redis/faults.js";
import { redis } from "../../src/backends/redis/index.js";

it.each([
  ["cache", { topology: "single", label: "cache:6379", tls: undefined }],
  [
    "redis://me:p%40s,s@[::1]:7000/3",
    { endpoints: [{ host: "::1", port: 7000 }], login: { username: "me", password: "p@s,s", db: 3 } },
  ],
  [
    "rediss+cluster://:pw@a:1,b?servername=db",
    { topology: "cluster", label: "a:1,b:6379", login: { password: "pw" }, tls: { servername: "db" } },
  ],
  [
    "redis+sentinel://a:1,b/main/2?sentinelPassword=s",
    { label: "a:1,b:26379/main", login: { db: 2 }, sentinel: { name: "main", sentinelPassword: "s" } },
  ],
])("reads %s", (url, expected) => {
  expect(parseAddress(url)).toMatchObject(expected);
});

it.each([
  ["redis://:secret@a:1,b:2", "redis+cluster://"],
  ["redis://:secret%@a:1", "Percent-encode"],
  ["redis://:secret@a:1/main", "[/db]"],
  ["redis+cluster://:secret@a:1/2", "no database"],
  ["redis+cluster://:secret@a:1,", "host:port[,host:port...]"],
  ["redis+sentinel://:secret@a:1", "/master-name"],
  ["6379", "both host and port"],
  ["redis+cluster://:secret@a:7000,7001", "both host and port"],
  ["redis://a:1?secret=1", "takes only ca, cert"],
  ["redis://a:1?ca=ca.pem", "(with rediss)"],
  ["rediss://:secret@a:1?ca=absent.pem", "absent.pem"],
  ["rediss://:secret@a:1?ca=package.json", "ca is not PEM text"],
])("refuses %s, without its password", (url, fix) => {
  expect(() => redis(url)).toThrow(fix);
  expect(() => redis(url)).toThrow(
    expect.objectContaining({ code: "invalid_config", message: expect.not.stringContaining("secret") }),
  );
});

it("refuses TLS settings for an address without TLS", () => {
  expect(() => redis("redis://a:1", { tls: {} })).toThrow('starts with "rediss"');
});

it.each([
  ["connect ECONNREFUSED", { code: "ECONNREFUSED" }, "unavailable"],
  ["Connection is closed.", {}, "unavailable"],
  ["OOM command not allowed", { name: "ReplyError" }, "unavailable"],
  ["MOVED 1 a:1", { name: "ReplyError" }, "unavailable"],
  ["NOPERM this user has no permissions", { name: "ReplyError" }, "invalid_config"],
  ["Missing key for job 1. moveToFinished", { code: -1 }, "conflict"],
  ["Custom Id cannot contain :", {}, "invalid_config"],
])("tells an outage from another fault: %s", (message, fields, code) => {
  const error =
    "name" in fields && fields.name === "ReplyError"
      ? new ReplyError(message)
      : Object.assign(new Error(message), fields);
  expect(translate(error, "a:1").code).toBe(code);
});
