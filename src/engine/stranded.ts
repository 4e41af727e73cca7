import { deliveryOf } from "./delivery.js";
import { Deployment } from "./deployment.js";
import { routeOf } from "./lifecycle.js";
import type { Connection } from "./ports/backend.js";
import type { OpenTicket } from "./ports/run-store.js";
import { GONE_GRACE } from "./ports/workers.js";
import { hasEnded, pinnedBuild, type RunRecord } from "./record.js";

const NO_SENDER =
  "No worker delivers webhooks. Start one with the webhooks option, or with TENSORLANE_WEBHOOK_SECRET and --allow-webhook.";

/** The worker that a run lacks. */
export interface Lack {
  /** In words. */
  readonly reason: string;
  /** `plan`: its lane has no worker at all. `build`: it has only other builds. `none`: the run is about to move to one. */
  readonly needs: "plan" | "build" | "none";
}

/** Tells which runs wait for a worker that is not there. It asks about the workers once. */
export class StrandedCheck {
  readonly #connection: Connection;
  #deployment: Promise<Deployment> | undefined;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  deployment(): Promise<Deployment> {
    return (this.#deployment ??= Deployment.read(this.#connection));
  }

  async missingWorker(record: RunRecord, known?: readonly OpenTicket[]): Promise<Lack | undefined> {
    const { spec } = record;
    if (hasEnded(record.status) || (await this.isServed(record))) return undefined;
    const deployment = await this.deployment();
    const tickets = known ?? (await this.#connection.runs.tickets(spec.id));
    const route = tickets.map((ticket) => routeOf(record, ticket)).find((one) => !deployment.serves(one));
    if (route === undefined) return undefined;
    const { fingerprint, lane, build } = route;
    const where = `lane "${lane}" of pipeline "${spec.pipeline}"`;
    if (!deployment.serves({ fingerprint, lane }))
      return { needs: "plan", reason: `No worker serves ${where} at plan ${fingerprint}.` };
    const lack = `No worker of build ${build} serves ${where}.`;
    if (deployment.destination(spec) !== undefined)
      return {
        needs: "none",
        reason: `${lack} Its runs move to another build after ${GONE_GRACE / 1000} s.`,
      };
    return {
      needs: "build",
      reason: `${lack} No other build serves all its lanes either. Give the workers of all lanes the same code, or the same TENSORLANE_BUILD (the option build).`,
    };
  }

  /** Whether each of the run's lanes has a worker that may take it. */
  async isServed(record: RunRecord): Promise<boolean> {
    const deployment = await this.deployment();
    const { fingerprint, stages } = record.spec;
    return stages.every(({ lane }) => deployment.serves({ fingerprint, lane, build: pinnedBuild(record) }));
  }

  /** What the run's webhook lacks, in words. */
  async missingSender(record: RunRecord): Promise<string | undefined> {
    if (deliveryOf(record)?.status !== "pending") return undefined;
    return (await this.deployment()).deliversWebhooks ? undefined : NO_SENDER;
  }
}
