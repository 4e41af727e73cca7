/** A form made from a JSON Schema: a pipeline's input, or a wait's answer. */
import type { ComponentChildren, JSX, RefObject } from "preact";
import { useId, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import prettyBytes from "pretty-bytes";
import type { JsonSchema } from "../../src/plan/input-schema.js";
import { Icon } from "../ui/icon.js";
import {
  type Entries,
  type Entry,
  entryOf,
  type Field,
  type Purpose,
  readField,
  rootField,
  shownFields,
} from "./fields.js";

/** With more choices, an answer has a menu. */
const MOST_RADIO_BUTTONS = 6;

interface Props {
  readonly schema: JsonSchema;
  readonly purpose: Purpose;
  readonly isDisabled?: boolean;
  readonly onSubmit: (value: unknown, files: readonly File[]) => void;
  /** The button that submits it, and whatever follows. */
  readonly children: ComponentChildren;
}

interface FormState {
  readonly purpose: Purpose;
  readonly entries: Entries;
  readonly errors: ReadonlyMap<Field["key"], string>;
  /** The field that submits the form once it is filled. */
  readonly trigger: Field | undefined;
  readonly change: (field: Field, entry: Entry) => void;
}

export function SchemaForm({ schema, purpose, isDisabled, onSubmit, children }: Props): JSX.Element {
  const root = useMemo(() => rootField(schema, purpose), [schema]);
  const [entries, setEntries] = useState<Entries>(new Map());
  const [errors, setErrors] = useState<FormState["errors"]>(new Map());
  const element = useRef<HTMLFormElement>(null);
  const hasOnlyFields = root.kind === "object" && root.ifEmpty === "error";
  const fields = hasOnlyFields ? (root.fields ?? []) : [root];
  const [required, ...others] = fields.filter(({ ifEmpty }) => ifEmpty === "error");
  // A file that is all that a pipeline needs starts it at once.
  const trigger =
    purpose === "input" && others.length === 0 && required?.kind === "file" ? required : undefined;

  const send = (given: Entries): void => {
    const found = new Map<Field["key"], string>();
    const value = readField(root, given, found);
    // Text may be empty, but not when it is all that an answer needs.
    if (
      purpose === "answer" &&
      others.length === 0 &&
      required?.kind === "text" &&
      entryOf(required, given) === ""
    )
      found.set(required.key, "This needs a value.");
    setErrors(found);
    if (found.size > 0) return;
    const shown = shownFields(root, given).map((field) => entryOf(field, given));
    onSubmit(
      value,
      shown.flatMap((entry) => (typeof entry === "string" ? [] : entry)),
    );
  };
  const change = (field: Field, entry: Entry): void => {
    const next = new Map(entries).set(field.key, entry);
    setEntries(next);
    if (field === trigger) send(next);
  };
  useLayoutEffect(
    () => element.current?.querySelector<HTMLElement>("[aria-invalid=true]")?.focus(),
    [errors],
  );
  useDrops(element, isDisabled ? [] : shownFields(root, entries), purpose, change);

  const submit = (event: Event): void => {
    event.preventDefault();
    if (!isDisabled) send(entries);
  };
  return (
    <form ref={element} class="form" noValidate onSubmit={submit}>
      {fields.length > 0 && (
        <fieldset class="fields" disabled={isDisabled}>
          {hasOnlyFields && root.schema.description && <p>{root.schema.description}</p>}
          <Fields fields={fields} form={{ purpose, entries, errors, trigger, change }} />
        </fieldset>
      )}
      {children}
    </form>
  );
}

/**
 * A file dropped beside the drop zones would otherwise replace the page. It fills an input's only file field, if there is
 * one. A page may have many answers, so there it must be on its zone.
 */
function useDrops(
  form: RefObject<HTMLFormElement | null>,
  fields: readonly Field[],
  purpose: Purpose,
  change: FormState["change"],
): void {
  useLayoutEffect(() => {
    const fileFields = fields.filter(({ kind }) => kind === "file" || kind === "files");
    const accept = (event: DragEvent): void => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      const zone = (event.target as Element).closest<HTMLElement>("[data-field]");
      if (zone && !form.current?.contains(zone)) return;
      const takesAny = purpose === "input" && fileFields.length === 1;
      const field = fileFields.find(({ key }) => takesAny || key === zone?.dataset.field);
      const files = [...event.dataTransfer.files];
      if (event.type === "drop" && field && files.length > 0)
        change(field, field.kind === "file" ? files.slice(0, 1) : files);
    };
    const controller = new AbortController();
    for (const type of ["dragover", "drop"] as const)
      addEventListener(type, accept, { signal: controller.signal });
    return () => controller.abort();
  });
}

interface ControlProps {
  readonly field: Field;
  readonly form: FormState;
}

/** `attributes` link an input to its label, hint and error. */
interface InputProps {
  readonly field: Field;
  readonly entry: Entry;
  readonly onChange: (entry: Entry) => void;
  readonly attributes: {
    readonly id: string;
    readonly "aria-invalid": boolean;
    readonly "aria-describedby": string;
  };
}

function Fields({
  fields,
  form,
}: {
  readonly fields: readonly Field[];
  readonly form: FormState;
}): JSX.Element {
  return (
    <>
      {fields.map((field) => (
        <FieldControl key={field.key} field={field} form={form} />
      ))}
    </>
  );
}

function FieldControl({ field, form }: ControlProps): JSX.Element {
  const { name, kind, ifEmpty, schema, choices, fields } = field;
  const id = useId();
  const entry = entryOf(field, form.entries);
  const error = form.errors.get(field.key);
  const props: InputProps = {
    field,
    entry,
    onChange: (next) => form.change(field, next),
    attributes: { id, "aria-invalid": error !== undefined, "aria-describedby": `${id}-notes` },
  };
  const hasRadios =
    form.purpose === "answer" && choices !== undefined && choices.length <= MOST_RADIO_BUTTONS;
  const hasInput = !hasRadios && !(fields && ifEmpty === "error");
  const traits = [kind === "json" && "JSON", ifEmpty !== "error" && kind !== "flag" && "optional"].filter(
    Boolean,
  );
  const input =
    typeof entry === "string" ? (
      <ValueInput {...props} />
    ) : (
      <DropZone {...props} startsRun={field === form.trigger} />
    );
  const Label = hasInput ? "label" : "b";
  return (
    <div
      class={`field field-${kind}`}
      {...(!hasInput && { role: hasRadios ? "radiogroup" : "group", "aria-label": name })}
    >
      <Label class="label" {...(hasInput && { for: id })}>
        {name}
      </Label>
      {traits.length > 0 && <small class="traits">{traits.join(", ")}</small>}
      {hasRadios ? <Radios {...props} /> : hasInput && input}
      <div id={`${id}-notes`} class="notes">
        {schema.description && <small>{schema.description}</small>}
        {error && <p class="field-error">{error}</p>}
      </div>
      {fields && entry === "true" && (
        <div class="fields">
          <Fields fields={fields} form={form} />
        </div>
      )}
    </div>
  );
}

/** Each entry with its label. The empty one is there unless the field starts with a value. */
function optionsOf({ choices = [], initial, ifEmpty, schema }: Field): [entry: string, label: string][] {
  const options = choices.map((choice): [string, string] => [JSON.stringify(choice), labelOf(choice)]);
  if (initial !== "" || ifEmpty === "error") return options;
  return [
    ...options,
    ["", schema.default === undefined ? "Not set" : `Default (${labelOf(schema.default)})`],
  ];
}

function labelOf(choice: unknown): string {
  if (typeof choice === "boolean") return choice ? "Yes" : "No";
  return choice === null ? "None" : typeof choice === "string" ? choice || '""' : JSON.stringify(choice);
}

function Radios({ field, entry, attributes: { id, ...attributes }, onChange }: InputProps): JSX.Element {
  return (
    <div class="radios">
      {optionsOf(field).map(([value, label]) => (
        <label key={value}>
          <input
            {...attributes}
            type="radio"
            name={id}
            checked={value === entry}
            onChange={() => onChange(value)}
          />
          {label}
        </label>
      ))}
    </div>
  );
}

function ValueInput({ field, entry, attributes, onChange }: InputProps): JSX.Element {
  const value = entry as string;
  const onInput = ({ currentTarget }: { currentTarget: { value: string } }): void =>
    onChange(currentTarget.value);
  switch (field.kind) {
    case "flag":
    case "object":
      return (
        <input
          {...attributes}
          type="checkbox"
          checked={value === "true"}
          onChange={() => onChange(String(value !== "true"))}
        />
      );
    case "choice":
      return (
        <select {...attributes} value={value} onChange={onInput}>
          {field.initial === "" && field.ifEmpty === "error" && <option value="">Choose…</option>}
          {optionsOf(field).map(([choice, label]) => (
            <option key={choice} value={choice}>
              {label}
            </option>
          ))}
        </select>
      );
    case "number":
      // A number input returns "" for a typo, which would look like an empty field.
      return <input {...attributes} value={value} onInput={onInput} autocomplete="off" />;
    default:
      return <textarea {...attributes} value={value} onInput={onInput} spellcheck={field.kind === "text"} />;
  }
}

/** `useDrops` handles the drop itself. */
function DropZone({
  field,
  entry,
  attributes,
  startsRun,
  onChange,
}: InputProps & { readonly startsRun: boolean }): JSX.Element {
  const files = entry as readonly File[];
  const [isOver, setOver] = useState(false);
  const pick = ({ currentTarget }: { currentTarget: HTMLInputElement }): void => {
    if (currentTarget.files?.length) onChange([...currentTarget.files]);
    // The same file can then be chosen again.
    currentTarget.value = "";
  };
  const size = prettyBytes(files.reduce((sum, file) => sum + file.size, 0));
  const invitation = `Drop ${field.kind === "files" ? "files" : "a file"} here, or browse`;
  return (
    <div
      class={`drop-zone ${isOver ? "over" : ""}`}
      data-field={field.key}
      onDragEnter={() => setOver(true)}
      onDragLeave={() => setOver(false)}
      onDrop={() => setOver(false)}
    >
      <Icon name="upload" />
      <b>{files.map(({ name }) => name).join(", ") || invitation}</b>
      <small>
        {files.length > 0 ? `${size} · drop another to replace it` : startsRun && "The run starts at once"}
      </small>
      <input {...attributes} type="file" multiple={field.kind === "files"} title="" onChange={pick} />
    </div>
  );
}
