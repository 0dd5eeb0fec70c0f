// The state of the Generate view, which persists across route changes and reloads.

import { loadSessionValue, saveSessionValue } from "./storage.js";

const STORAGE_KEY = "generation-draft";

/** The default slice width and height. */
export const DEFAULT_SIDE_PIXELS = 512;

/** Return a random integer in [0, 2^31), the range of the API's default seed. */
export const createRandomSeed = () => Math.floor(Math.random() * 2 ** 31);

/**
 * Return this tab's draft, or a default one. Its fields are those of a generation request, except:
 * `tags` is the prompt as an array; `seed`, `steps` and `guidance` are null when blank; `randomSeed` replaces a blank
 * `seed`; `scene.use` is "" for a scene that is only displayed; `jobId` is the last submitted job, or null;
 * `tagsByModel` has `[model name, tags]` pairs of the models that were selected earlier; `layoutJobId`, unless null, is
 * a job whose layouts replace `boxes`.
 */
export function loadDraft() {
  return {
    model: "vehicles",
    tags: [],
    width: DEFAULT_SIDE_PIXELS,
    height: DEFAULT_SIDE_PIXELS,
    count: 2,
    seed: null,
    randomSeed: createRandomSeed(),
    clutter: 0,
    steps: null,
    guidance: null,
    scene: null,
    boxes: [],
    jobId: null,
    tagsByModel: [],
    layoutJobId: null,
    ...loadSessionValue(STORAGE_KEY),
  };
}

/** Store `draft` for this tab. */
export const saveDraft = (draft) => saveSessionValue(STORAGE_KEY, draft);

/** Return the class of `classNames` that a box with `label` is generated as: the same name, or else the first. */
export function resolveLabel(label, classNames) {
  if (classNames.includes(label)) return label;
  return classNames.find((name) => name.toLowerCase() === label?.toLowerCase()) ?? classNames[0];
}

/** Select the generator `model` in `draft`, with the tags that it last had, or else the current tags that it knows. */
export function switchModel(draft, { name, card }) {
  const tagsByModel = new Map(draft.tagsByModel).set(draft.model, draft.tags);
  draft.tags = tagsByModel.get(name) ?? draft.tags.filter((tag) => card.tags.includes(tag));
  draft.tagsByModel = [...tagsByModel];
  draft.model = name;
}

/**
 * Return the body of `POST /v1/generations` for `draft`. It always has a seed, so it is reproducible.
 * @param {string[]} classNames The classes of the draft's model.
 * @param {?object} fixedLayouts A result of `getFixedLayouts`, which replaces the draft's boxes.
 */
export function buildRequest(draft, classNames, fixedLayouts) {
  const { model, tags, width, height, count, seed, randomSeed, clutter, steps, guidance, scene } = draft;
  const boxes = draft.boxes.map((box) => ({ ...box, label: resolveLabel(box.label, classNames) }));
  return {
    model,
    prompt: tags.join(", "),
    width,
    height,
    count,
    seed: seed ?? randomSeed,
    ...(clutter && { clutter }),
    ...(steps && { steps }),
    ...(guidance && { guidance }),
    ...(scene?.use && { scene }),
    ...(fixedLayouts ?? { boxes }),
  };
}

/** Return the field of a generation `spec` that gives its boxes if the editor cannot represent it, or else null. */
export function getFixedLayouts({ boxes, layouts, layouts_from }) {
  if (layouts) return { layouts };
  if (layouts_from) return { layouts_from };
  return boxes.some((box) => box.corners) ? { boxes } : null;
}

/** Return the draft fields that reproduce a generation job. */
export function convertJobToDraft({ id, spec }) {
  const { model, prompt, width, height, count, seed, clutter, steps, guidance, scene } = spec;
  const tags = prompt
    .split(",")
    .map((tag) => tag.trim())
    .filter(Boolean);
  // The draft refers to fixed layouts by their job, because they can exceed the quota of session storage.
  const layoutFields = getFixedLayouts(spec)
    ? { layoutJobId: id }
    : {
        layoutJobId: null,
        boxes: spec.boxes.map(({ corners, ...box }) => ({ ...box, angle_deg: box.angle_deg ?? 0 })),
      };
  return { model, tags, width, height, count, seed, clutter, steps, guidance, scene, ...layoutFields, jobId: id };
}
