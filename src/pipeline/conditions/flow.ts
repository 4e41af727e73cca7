import { either, isContainer, UNKNOWN, type Value, type Variable } from "./values.js";

interface Write {
  readonly variable: Variable;
  readonly before: Value;
  readonly after: Value;
}

/** Keeps each variable at what is true of it on every path to the present point. */
export class Flow {
  readonly #writes: Write[] = [];
  readonly #untracked: Variable[] = [];
  readonly #onLost: (value: Value) => void;
  #nextId = 0;
  /** Variables with a lower id are outside the function being read, which runs at an unknown time. */
  #boundary = 0;

  /** `onLost` is called for a value that may go on to places where it is not recognised. */
  constructor(onLost: (value: Value) => void) {
    this.#onLost = onLost;
  }

  create(value: Value, reassigned: boolean): Variable {
    return { id: this.#nextId++, reassigned, value, untracked: false };
  }

  read(variable: Variable): Value {
    if (!variable.untracked && !(variable.reassigned && variable.id < this.#boundary)) return variable.value;
    this.#onLost(variable.value);
    return UNKNOWN;
  }

  write(variable: Variable, value: Value): void {
    if (variable.id < this.#boundary) this.untrack(variable);
    if (variable.untracked) return this.#onLost(value);
    this.#writes.push({ variable, before: variable.value, after: value });
    variable.value = value;
  }

  untrack(variable: Variable): void {
    if (variable.untracked) return;
    variable.untracked = true;
    this.#untracked.push(variable);
  }

  untrackFields(value: Value): void {
    if (!isContainer(value)) return;
    for (const field of value.fields.values()) {
      this.untrack(field);
      this.untrackFields(field.value);
    }
  }

  join(a: Value, b: Value): Value {
    if (a === b) return a;
    this.#onLost(a);
    this.#onLost(b);
    return either(a, b);
  }

  /** For code that may be skipped, or left at any point. */
  maybe<T>(run: () => T): T {
    const [result, writes] = this.#watch(run);
    for (const { variable, before, after } of writes) {
      variable.value = this.join(this.join(before, after), variable.value);
    }
    return result;
  }

  /** For two pieces of code, of which one runs. */
  branch<T>(first: () => T, second: () => T): [T, T] {
    const [a, afterFirst] = this.#undone(first);
    const [b, afterSecond] = this.#undone(second);
    for (const variable of new Set([...afterFirst.keys(), ...afterSecond.keys()])) {
      const { value } = variable;
      variable.value = this.join(afterFirst.get(variable) ?? value, afterSecond.get(variable) ?? value);
    }
    return [a, b];
  }

  /** For code that runs any number of times: reads it until that teaches nothing new. */
  repeat(run: () => void): void {
    const inner = this.#nextId;
    for (let changed = true; changed; ) {
      const untracked = this.#untracked.length;
      const [, writes] = this.#watch(() => this.maybe(run));
      changed =
        this.#untracked.slice(untracked).some(({ id }) => id < inner) ||
        [...valuesBefore(writes)].some(([{ value }, before]) => either(before, value) !== before);
    }
  }

  /** For a function that other code calls, at any time. */
  later(run: () => void): void {
    const outer = this.#boundary;
    this.#boundary = this.#nextId;
    run();
    this.#boundary = outer;
  }

  #undone<T>(run: () => T): [T, Map<Variable, Value>] {
    const [result, writes] = this.#watch(run);
    const after = new Map<Variable, Value>();
    for (const [variable, before] of valuesBefore(writes)) {
      after.set(variable, variable.value);
      variable.value = before;
    }
    return [result, after];
  }

  /** Gives what `run` writes to the variables that exist now. */
  #watch<T>(run: () => T): [T, Write[]] {
    const [start, inner] = [this.#writes.length, this.#nextId];
    const result = run();
    return [result, this.#writes.slice(start).filter(({ variable }) => variable.id < inner)];
  }
}

function valuesBefore(writes: readonly Write[]): Map<Variable, Value> {
  return new Map(writes.toReversed().map(({ variable, before }) => [variable, before]));
}
