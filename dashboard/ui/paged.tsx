/** What the lists of runs and of waits share: their filters and pages, which are kept in the URL. */
import type { JSX } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { RUN_STATUSES } from "../../src/engine/record.js";
import { type Paged, SETTLED, useApi, useQuery } from "../api.js";
import { href } from "../route.js";
import { STATES } from "./states.js";

/** The gateway limits how far one request searches, so filling a page may take up to this many. */
const REQUESTS_PER_PAGE = 20;

interface ListProps {
  readonly section: "runs" | "waits";
  readonly query: URLSearchParams;
}

export async function fillPage<Item>(
  given: URLSearchParams,
  { least, most }: { readonly least: number; readonly most: number },
  load: (query: URLSearchParams) => Promise<Paged<Item>>,
  preview?: (items: readonly Item[]) => void,
): Promise<Paged<Item>> {
  const query = new URLSearchParams(given);
  const items: Item[] = [];
  for (let requests = 1; ; requests++) {
    query.set("limit", String(most - items.length));
    const { items: found, next } = await load(query);
    items.push(...found);
    if (next === undefined || items.length >= least || requests === REQUESTS_PER_PAGE) return { items, next };
    if (items.length > 0) preview?.([...items]);
    query.set("cursor", next);
  }
}

export function Pager({ section, query, next }: ListProps & { readonly next?: string }): JSX.Element | null {
  if (next === undefined && !query.has("cursor")) return null;
  const filters = withoutCursor(query);
  return (
    <nav class="card-foot pager" aria-label="Pages">
      {query.has("cursor") && (
        <a class="button" href={href(section, filters)} onClick={toTop}>
          Newest
        </a>
      )}
      {next && (
        <a
          class="button"
          href={href(section, new URLSearchParams([...filters, ["cursor", next]]))}
          onClick={toTop}
        >
          Older
        </a>
      )}
    </nav>
  );
}

function toTop(): void {
  document.querySelector("h1")?.focus();
}

function withoutCursor(query: URLSearchParams): URLSearchParams {
  return new URLSearchParams([...query].filter(([name]) => name !== "cursor"));
}

export function Filters({ section, query }: ListProps): JSX.Element {
  const filters = withoutCursor(query);
  const form = useRef<HTMLFormElement>(null);
  const known = useQuery("pipelines", useApi().pipelines, () => SETTLED).data ?? [];
  // A pipeline that is no longer published may still have runs.
  const pipelines = new Set([...known.map(({ name }) => name), ...filters.getAll("pipeline")]);
  const labels = filters.getAll("label");
  // The fields hold what is being typed, until the URL changes.
  useLayoutEffect(() => form.current?.reset(), [String(filters)]);

  const apply = (event: Event): void => {
    event.preventDefault();
    const fields = [...new FormData(form.current as HTMLFormElement)] as [string, string][];
    const given = fields.map(([name, value]) => [name, name === "id" ? value.trim() : value]);
    location.hash = href(section, new URLSearchParams(given.filter(([, value]) => value !== "")));
  };
  const choice = (
    name: string,
    options: readonly (readonly [value: string, label: string])[],
  ): JSX.Element => (
    <select name={name} value={filters.get(name) ?? ""} onChange={apply}>
      {[["", "Any"], ...options].map(([value, label]) => (
        <option key={value} value={value} {...{ defaultSelected: value === filters.get(name) }}>
          {label}
        </option>
      ))}
    </select>
  );
  return (
    <form ref={form} class="filters" role="search" onSubmit={apply}>
      {section === "runs" && (
        <label>
          <span>Status</span>
          {choice(
            "status",
            RUN_STATUSES.map((status) => [status, STATES[status][0]]),
          )}
        </label>
      )}
      <label>
        <span>Pipeline</span>
        {choice(
          "pipeline",
          Array.from(pipelines, (name) => [name, name]),
        )}
      </label>
      {(labels.length > 0 ? labels : [""]).map((label, at) => (
        <label key={at}>
          <span>Label</span>
          <input
            name="label"
            defaultValue={label}
            placeholder="name=value"
            pattern="[^=]+=.*"
            title="NAME=VALUE"
          />
        </label>
      ))}
      {section === "runs" && (
        <label>
          <span>Run ID</span>
          <input
            name="id"
            defaultValue={filters.get("id") ?? ""}
            placeholder="or its start"
            spellcheck={false}
          />
        </label>
      )}
      <button type="submit" class="button">
        Filter
      </button>
      {filters.size > 0 && <a href={href(section)}>Clear</a>}
    </form>
  );
}
