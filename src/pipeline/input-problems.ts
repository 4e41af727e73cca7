/** Checks the inputs of a model call at compile time. */

import type { Datatype, Shape, Tensor } from "../core/tensor/tensor.js";
import type { Model, TensorSpec, TensorSpecs } from "./model.js";

/** A sentence for each way in which `Given` does not fit the model, or `never`. */
export type InputProblems<M extends Model, Given> = Problems<
  M["inputs"],
  NonNullable<M["optionalInputs"]>,
  Given
>;

type Problems<Specs extends TensorSpecs, Optional extends TensorSpecs, Given> = string extends keyof Specs
  ? never
  :
      | {
          [Name in keyof Specs & string]: Name extends keyof Given
            ? InputProblem<Name, Specs[Name], Given[Name]>
            : `the model's input ${Name} is missing`;
        }[keyof Specs & string]
      | {
          [Name in keyof Optional & keyof Given & string]: InputProblem<
            Name,
            Optional[Name],
            Exclude<Given[Name], undefined>
          >;
        }[keyof Optional & keyof Given & string]
      | (string extends keyof Given
          ? never
          : `the model has no input ${Exclude<keyof Given & string, keyof Specs | keyof Optional>}`);

type InputProblem<Name extends string, Spec extends TensorSpec, Given> = [Given] extends [Tensor]
  ?
      | DatatypeProblem<Name, Spec["datatype"], Given["datatype"]>
      | RankProblem<Name, Spec["shape"], Given["shape"]>
  : `input ${Name} must be a Tensor of ${Spec["datatype"]}`;

/** A datatype or rank that the types leave open is checked at run time instead. */
type DatatypeProblem<Name extends string, Wanted extends Datatype, Given extends Datatype> = [
  Wanted & Given,
] extends [never]
  ? `input ${Name} must be ${Wanted}, but is ${Given}`
  : never;

type RankProblem<Name extends string, Wanted extends Shape, Given extends Shape> = [
  Wanted["length"] & Given["length"],
] extends [never]
  ? `input ${Name} must have rank ${Wanted["length"]}, but has rank ${Given["length"]}`
  : never;
