/** The dashboard's entry point: it picks the page for the current route, and draws the sidebar. */
import { type JSX, render } from "preact";
import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { ApiContext, createApi } from "./api.js";
import { KeyPage } from "./pages/key.js";
import { ModelsPage } from "./pages/models.js";
import { PipelinePage, PipelinesPage } from "./pages/pipelines.js";
import { QueuesPage } from "./pages/queues.js";
import { RunPage } from "./pages/run.js";
import { RunsPage } from "./pages/runs.js";
import { TryPage } from "./pages/try.js";
import { WaitsPage } from "./pages/waits.js";
import { href, type Route, useRoute } from "./route.js";
import { Icon } from "./ui/icon.js";
import { Page } from "./ui/page.js";
import { Empty } from "./ui/states.js";

function App(): JSX.Element {
  const route = useRoute();
  // Gateways under other paths of this origin have keys of their own.
  const [key, setKey] = useStored("sessionStorage", `tensorlane key ${location.pathname}`);
  const [isRefused, setRefused] = useState(false);
  const api = useMemo(() => createApi(key, () => setRefused(true)), [key]);
  const changeKey = (next: string | undefined): void => {
    setKey(next);
    setRefused(false);
  };
  return (
    <ApiContext.Provider value={api}>
      <Sidebar
        section={route.section}
        onForgetKey={key && !isRefused ? () => changeKey(undefined) : undefined}
      />
      <main>
        {isRefused ? (
          <KeyPage wasWrong={key !== undefined} onKey={changeKey} />
        ) : (
          <CurrentPage key={`${route.section}/${route.name}`} {...route} />
        )}
      </main>
    </ApiContext.Provider>
  );
}

function CurrentPage({ section, name, query }: Route): JSX.Element {
  switch (section) {
    case "pipelines":
      return name ? <PipelinePage name={name} /> : <PipelinesPage />;
    case "runs":
      return name ? <RunPage id={name} /> : <RunsPage query={query} />;
    case "waits":
      return <WaitsPage query={query} />;
    case "queues":
      return <QueuesPage />;
    case "models":
      return <ModelsPage />;
    case "try":
      return <TryPage name={name} />;
    default:
      return (
        <Page title="Not found">
          <Empty title="There is no such page">
            <a href={href("pipelines")}>See the pipelines</a>
          </Empty>
        </Page>
      );
  }
}

const SECTIONS = [
  ["pipelines", "Pipelines"],
  ["runs", "Runs"],
  ["waits", "Waits"],
  ["queues", "Queues"],
  ["models", "Models"],
  ["try", "Try it"],
] as const;

interface SidebarProps {
  readonly section: string;
  readonly onForgetKey: (() => void) | undefined;
}

function Sidebar({ section, onForgetKey }: SidebarProps): JSX.Element {
  return (
    <header class="sidebar">
      <button type="button" class="skip" onClick={() => document.querySelector("h1")?.focus()}>
        Skip to the content
      </button>
      <span class="brand">
        <img src="assets/icon.svg" alt="" width="26" height="26" />
        Tensorlane
      </span>
      <nav aria-label="Sections">
        {SECTIONS.map(([name, label]) => (
          <a key={name} href={href(name)} aria-current={name === section ? "page" : undefined}>
            <Icon name={name} />
            {label}
          </a>
        ))}
      </nav>
      <div class="settings">
        {onForgetKey && (
          <button type="button" onClick={onForgetKey}>
            <Icon name="key" />
            <span>Forget the key</span>
          </button>
        )}
        <ThemeSwitch />
      </div>
    </header>
  );
}

function ThemeSwitch(): JSX.Element {
  const [theme, setTheme] = useStored("localStorage", "tensorlane theme");
  useLayoutEffect(() => {
    document.documentElement.style.colorScheme = theme ?? "";
  }, [theme]);
  const flip = (): void => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (theme ?? system) === "dark" ? "light" : "dark";
    setTheme(next === system ? undefined : next);
  };
  return (
    <button type="button" onClick={flip}>
      <Icon name="theme" />
      <span>Switch theme</span>
    </button>
  );
}

/** State that survives a reload, unless the browser blocks storage. */
function useStored(
  storage: "sessionStorage" | "localStorage",
  name: string,
): [string | undefined, (value: string | undefined) => void] {
  const ifAllowed = <T,>(use: (store: Storage) => T): T | undefined => {
    try {
      return use(window[storage]);
    } catch {
      return undefined;
    }
  };
  const [value, setValue] = useState(() => ifAllowed((store) => store.getItem(name)) ?? undefined);
  const change = (next: string | undefined): void => {
    ifAllowed((store) => (next === undefined ? store.removeItem(name) : store.setItem(name, next)));
    setValue(next);
  };
  return [value, change];
}

document.getElementById("starting")?.remove();
render(<App />, document.body);
