import { readFileSync } from "node:fs";
import { describe, expect, it, onTestFinished } from "vitest";
import { openPostgresStore } from "../../../../src/faces/gallery/postgres/store.js";
import { describeWith } from "../../../support/needs.js";
import { POSTGRES_PASSWORD, postgresServer, sql } from "../../../support/postgres.js";
import { freePort } from "../../../support/scratch.js";
import { direction, facesOf, photoOf } from "../clusters.js";
import {
  face,
  opensTwoSpellings,
  opensVersion2,
  peopleOf,
  storeContract,
  vector,
} from "../store-contract.js";
import { changed, claimed, expectFailure, suiteServer } from "./setup.js";

const fixture = (version: string) =>
  readFileSync(new URL(`../../../fixtures/formats/gallery-${version}.sql`, import.meta.url), "utf8");

describeWith([postgresServer], "the PostgreSQL store", () => {
  const server = suiteServer();
  const create = (url: string) => openPostgresStore(url, { create: true });

  storeContract("PostgreSQL", async () => {
    const url = await server().createDatabase();
    return () => create(url);
  });

  describe("opening", () => {
    it("reads a gallery of version 1 as it was written, and takes more", async () => {
      const url = await server().createDatabase();
      await sql(url, fixture("v1"));
      const store = await openPostgresStore(url);
      onTestFinished(() => store.close());
      const axis = (index: number) => new Float32Array(4).fill(1, index, index + 1);
      expect(await store.model()).toEqual({ name: "synthetic", probe: Float32Array.of(0.5, 0.5, 0.5, 0.5) });
      expect(await store.namespaces()).toEqual(["a", "b"]);
      expect(await store.nearest("a", axis(2))).toEqual({ name: "李", similarity: expect.closeTo(1, 4) });
      expect(await store.nearest("a", axis(3))).toEqual({ name: "Ada", similarity: expect.closeTo(1, 4) });
      await store.add(
        "a",
        ["Ada", "Eve"].map((name) => ({ name, id: "x", embedding: axis(1) })),
      );
      expect(await peopleOf(store, "a")).toEqual([
        { name: "Ada", faces: 2 },
        { name: "Eve", faces: 1 },
        { name: "李", faces: 1 },
      ]);
      expect(await store.remove("b", "Bo")).toBe(1);
    });

    it("reads a gallery of version 2", async () => {
      const url = await server().createDatabase();
      await sql(url, fixture("v2"));
      await opensVersion2(() => openPostgresStore(url));
    });

    it("is read in version 1 by any user, and upgraded by its owner with every face and privilege", async () => {
      const owner = await server().createDatabase();
      await sql(
        owner,
        `${fixture("v1")}; DELETE FROM tensorlane.faces;
         INSERT INTO tensorlane.faces VALUES ('a', 'Joe Biden', 'x', '[1,0,0,0]'), ('a', 'joe biden', 'x', '[0,1,0,0]'),
           ('a', 'joe biden', 'y', '[0,0,1,0]'), ('a', 'Bo', 'x', '[0,0,0,1]');
         CREATE USER "Plain" PASSWORD '${POSTGRES_PASSWORD}'; GRANT USAGE ON SCHEMA tensorlane TO "Plain";
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA tensorlane TO "Plain"`,
      );
      const plain = await openPostgresStore(changed(owner, { username: "Plain" }));
      expect([await plain.namespaces(), await plain.count("a"), await plain.count("b")]).toEqual([
        ["a"],
        4,
        undefined,
      ]);
      await expectFailure(plain.remove("a", "Bo"), "invalid_config", /version 1.*user who owns/);
      await Promise.all([1, 2, 3].map(async () => (await openPostgresStore(owner)).close()));
      await opensTwoSpellings(async () => plain);
      expect(JSON.stringify(await sql(owner, "SELECT * FROM tensorlane.people"))).not.toMatch(/biden/i);
    });

    it("makes nothing unless asked to, and refuses a newer schema", async () => {
      const url = await server().createDatabase();
      await expectFailure(openPostgresStore(url), "invalid_config", /no gallery at .*gallery add/);
      expect(await sql(url, "SELECT FROM pg_namespace WHERE nspname = 'tensorlane'")).toEqual([]);
      await claimed(url);
      await sql(url, "UPDATE tensorlane.gallery SET version = 3");
      await expectFailure(create(url), "unsupported_version", /version 3.*Upgrade Tensorlane/);
    });

    it("names what is wrong with a URL", async () => {
      const { url, port } = server();
      const wrong: [string, RegExp][] = [
        [changed(url, { password: "not-sesame" }), /authentication failed.*user and password/],
        [changed(url, { password: "" }), /user and password/],
        [changed(url, { pathname: "absent" }), /"absent" does not exist.*CREATE DATABASE/],
        [changed(url, { search: "sslmode=verify-full" }), /does not support SSL.*sslmode/],
        [`postgres://127.0.0.1:${port}/sesame@127.0.0.1/db`, /percent-encode/],
        ["postgres://me:sesame@127.0.0.1:port/db", /percent-encode/],
      ];
      for (const [each, message] of wrong) await expectFailure(create(each), "invalid_config", message);
      const nobody = changed(url, { port: `${await freePort()}` });
      await expectFailure(create(nobody), "unavailable", /ECONNREFUSED/);
    });

    it("leads an ordinary user through each privilege, with pgvector in a schema of its own", async () => {
      const admin = await server().createDatabase();
      await sql(
        admin,
        `CREATE USER maker PASSWORD '${POSTGRES_PASSWORD}'; CREATE USER worker PASSWORD '${POSTGRES_PASSWORD}'`,
      );
      const [maker, worker] = [changed(admin, { username: "maker" }), changed(admin, { username: "worker" })];
      await expectFailure(create(maker), "invalid_config", /superuser run "CREATE EXTENSION vector"/);
      await sql(
        admin,
        'CREATE SCHEMA "Ext"; CREATE EXTENSION vector SCHEMA "Ext"; GRANT USAGE ON SCHEMA "Ext" TO public',
      );
      await expectFailure(create(maker), "invalid_config", /permission denied.*CREATE on the database/);
      await sql(admin, "CREATE SCHEMA tensorlane AUTHORIZATION maker");
      await claimed(maker);
      await expectFailure(create(worker), "invalid_config", /permission denied.*USAGE on the schema/);
      await sql(
        admin,
        `GRANT USAGE ON SCHEMA tensorlane TO worker;
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA tensorlane TO worker`,
      );
      const store = await claimed(worker);
      await store.add("a", [face("Ada", 1)]);
      expect((await store.nearest("a", vector(1)))?.name).toBe("Ada");
      expect(await store.remove("a", "Ada")).toBe(1);
    });

    it("says how to install pgvector on a server without it", async () => {
      const url = await server().createDatabase();
      await sql(url, `ALTER DATABASE ${new URL(url).pathname.slice(1)} SET extension_control_path = '/none'`);
      await expectFailure(create(url), "invalid_config", /pgvector\. Install it on the server/);
    });
  });

  it("quotes no embedding when it refuses one, and keeps nothing of a long batch", async () => {
    const store = await claimed(await server().createDatabase());
    const last = { name: "zed", id: "x", embedding: vector(1).with(5, Number.NaN) };
    await expectFailure(store.add("a", [...facesOf(0, 11, 128), last]), "invalid_input", /NaN/);
    expect(await store.namespaces()).toEqual([]);
  });

  it("pages through people", async () => {
    const url = await server().createDatabase();
    const store = await claimed(url, {}, 2);
    await sql(
      url,
      `DROP INDEX tensorlane.faces_nearest;
       INSERT INTO tensorlane.faces SELECT 'a', n, id, '[1,0]' FROM generate_series(1, 2000) n, generate_series(1, 3) id`,
    );
    const names = Array.from({ length: 2000 }, (_, index) => `${index + 1}`).sort();
    expect(await peopleOf(store, "a")).toEqual(names.map((name) => ({ name, faces: 3 })));
  });

  it("searches a large namespace by the index, and scans when others or the removed fill its candidates", async () => {
    const url = await server().createDatabase();
    const store = await claimed(url, { search: { exactUpTo: 5, candidates: 10 } }, 512);
    const query = photoOf(0, 99, 512);
    const crowd = Array.from({ length: 40 }, (_, id) => ({
      name: "Twin",
      id: `${id}`,
      embedding: photoOf(0, id, 512),
    }));
    await store.add("large", [...crowd, ...facesOf(1, 3, 512)]);
    await store.add("other", facesOf(4, 1, 512));
    await store.add("small", [{ name: "Ada", id: "x", embedding: direction("Ada", 512) }]);
    const exact = await claimed(url);

    expect((await store.nearest("large", query))?.name).toBe("Twin");
    expect((await store.nearest("other", query))?.name).toBe("person 4");
    expect((await store.nearest("small", query))?.name).toBe("Ada");
    for (const k of [1, 2]) {
      const found = await store.search("large", query, k);
      expect(found).toHaveLength(k);
      expect(found[0]).toEqual(await store.nearest("large", query));
    }
    await store.remove("large", "Twin");
    expect(await store.nearest("large", query)).toEqual(await exact.nearest("large", query));

    // A session reports its counts as it ends.
    await Promise.all([store.close(), exact.close()]);
    const scans = "SELECT idx_scan::integer FROM pg_stat_user_indexes WHERE indexrelname = 'faces_nearest'";
    await expect.poll(() => sql(url, scans), { timeout: 10_000 }).toEqual([{ idx_scan: 7 }]);
  });

  it("finishes the calls made before it was closed, and refuses later ones", async () => {
    const store = await claimed(await server().createDatabase());
    const adds = Array.from({ length: 15 }, (_, seed) => store.add("a", [face("Ada", seed)]));
    await Promise.all([...adds, store.close()]);
    await expectFailure(store.namespaces(), "invalid_config", /closed/);
  });
});
