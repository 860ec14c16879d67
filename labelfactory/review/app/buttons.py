"""The buttons that labelfactory adds to the App's grid, and to an open crop or frame."""

from typing import Any, ClassVar

import fiftyone as fo
from fiftyone import operators
from fiftyone.operators import types
from fiftyone.server.view import get_view

from labelfactory.core.errors import InputError
from labelfactory.core.wording import counted
from labelfactory.review.app.controller import AppController
from labelfactory.review.app.documents import FIELD, Document
from labelfactory.review.app.edits import ACCEPT
from labelfactory.review.app.loading import EDITOR_WORKSPACE, WORKSPACE
from labelfactory.review.app.seen import OutOfDateError, Seen
from labelfactory.review.app.views import AUDIT_VIEW, FIRST_VIEW, IN_FULL_VIEW, purpose_of_view
from labelfactory.review.editor.run_store import IN_FULL
from labelfactory.review.verdict_table import REJECT

# More than this cannot have been looked at.
_MAX_CONFIRMED_AT_ONCE = 500


class _Button(operators.Operator):  # type: ignore[misc]
    NAME: ClassVar[str]
    LABEL: ClassVar[str]
    # The words on the button that ends its question, if it asks one.
    SUBMIT: ClassVar[str] = ""

    @property
    def controller(self) -> AppController:
        assert AppController.current
        return AppController.current

    @property
    def config(self) -> Any:
        return operators.OperatorConfig(self.NAME, label=self.LABEL, view_target=False)

    def resolve_placement(self, ctx: Any) -> Any:
        if not self.is_ours(ctx) or not self.applies(ctx):
            return None
        # plugin/panel.js shows the map's place, which nothing else uses, as a bar over the grid.
        place = types.Places.SAMPLES_VIEWER_ACTIONS if ctx.current_sample else types.Places.MAP_SECONDARY_ACTIONS
        return types.Placement(place, types.Button(label=self.LABEL, prompt=bool(self.SUBMIT)))

    def applies(self, ctx: Any) -> bool:
        """This must not depend on the selection, which the App reports too late."""
        return _shows_crops(ctx) or bool(ctx.current_sample)

    def is_ours(self, ctx: Any) -> bool:
        """The user's own server may hold other datasets."""
        return bool(AppController.current and ctx.dataset_name == self.controller.dataset.name)

    def resolve_input(self, ctx: Any) -> Any:
        if not self.SUBMIT:
            return None
        inputs, submit = types.Object(), self.SUBMIT
        try:
            self.ask(ctx, inputs)
        except OutOfDateError:
            inputs.view("problem", types.Notice(label="The run has new boxes, which this page does not show yet."))
            submit = "Show them"
        except InputError as error:
            inputs.view("problem", types.Notice(label=str(error)))
            submit = "Close"
        return types.Property(inputs, view=types.PromptView(label=self.LABEL, submit_button_label=submit))

    def ask(self, ctx: Any, inputs: Any) -> None:
        raise NotImplementedError

    def execute(self, ctx: Any) -> None:
        try:
            if not self.is_ours(ctx):
                raise InputError("This dataset is not the run that was opened for review.")
            if done := self.press(ctx):
                ctx.ops.notify(done, variant="success")
        except OutOfDateError as error:
            ctx.ops.close_sample()
            ctx.ops.notify(self.refreshed(ctx, str(error)), variant="warning")
        except InputError as error:
            ctx.ops.notify(str(error), variant="warning")

    def press(self, ctx: Any) -> str:
        """Act, and say what was done."""
        raise NotImplementedError

    def refreshed(self, ctx: Any, message: str) -> str:
        if _shows_crops(ctx):
            if not self.controller.crops.are_in(ctx.view):
                ctx.view.reload()  # A grid that the reviewer made is a copy of its own.
            # An open crop would go on showing its old state, and may have left the view.
            ctx.ops.close_sample()
        _clear_selection(ctx)
        if ctx.request_params.get("filters"):
            ctx.ops.reload_samples()  # Reloading the dataset would clear them.
        else:
            ctx.ops.reload_dataset()
        if ctx.request_params.get("view_name") in (FIRST_VIEW, AUDIT_VIEW) and not len(ctx.view):
            ctx.ops.set_spaces(name=WORKSPACE)  # The review screen says what to do next.
        return message

    def selected_boxes(self, ctx: Any) -> tuple[Seen, str]:
        """Those that are in sight, and a sentence on the rest. In a grid of crops, a sample's id is its box's."""
        seen = _seen_boxes(ctx)
        if _shows_crops(ctx):
            chosen = set(_samples(ctx))
        else:  # The App keeps a box selected after its frame has been closed.
            chosen = {own["label_id"] for own in ctx.selected_labels or []} & _seen_on(ctx, ctx.current_sample).keys()
        if not chosen:
            raise InputError("Select some crops first, or click boxes in an open frame.")
        self.controller.require_present(chosen)
        shown = chosen if ctx.current_sample else set(_in_sight(ctx).select(list(chosen)).values("id"))
        if not shown:
            raise InputError("A filter hides every selected crop, so nothing was done.")
        if not (boxes := {key: seen[key] for key in shown & seen.keys()}):
            raise InputError("No selected crop has been on this screen, so nothing was done.")
        hidden = len(chosen - shown)
        rest = f" A filter hides {hidden} more of the selected, which were left alone." * bool(hidden)
        return boxes, rest + _unseen(len(shown) - len(boxes))


class Accept(_Button):
    NAME, LABEL = "accept", "Accept"

    def press(self, ctx: Any) -> str:
        boxes, hidden = self.selected_boxes(ctx)
        self.controller.judge(boxes, ACCEPT, None, purpose_of_view(ctx.view))
        return self.refreshed(ctx, f"Accepted {len(boxes)}.{hidden}")


class Reject(_Button):
    NAME, LABEL = "reject", "Reject"

    def press(self, ctx: Any) -> str:
        boxes, hidden = self.selected_boxes(ctx)
        self.controller.judge(boxes, REJECT, None, purpose_of_view(ctx.view))
        return self.refreshed(ctx, f"Rejected {len(boxes)}.{hidden}")


class Reclassify(_Button):
    NAME, LABEL, SUBMIT = "reclassify", "Class", "Accept as this class"

    def ask(self, ctx: Any, inputs: Any) -> None:
        question = f"Accept {counted(len(self.selected_boxes(ctx)[0]), 'box')} as"
        # Values are ids, since the App would take some class names for something else.
        options = {str(key): name for key, name in self.controller.decisions.job.present_classes.items()}
        choices = types.RadioGroup() if len(options) <= 12 else types.Dropdown()
        for value, label in options.items():
            choices.add_choice(value, label=label)
        inputs.enum("choice", list(options), label=question, view=choices)

    def press(self, ctx: Any) -> str:
        boxes, hidden = self.selected_boxes(ctx)
        if (choice := ctx.params.get("choice")) is None:
            raise InputError("No class was chosen, so nothing was done.")
        self.controller.judge(boxes, ACCEPT, int(choice), purpose_of_view(ctx.view))
        return self.refreshed(ctx, f"Reclassified {len(boxes)}.{hidden}")


class WholeTrack(_Button):
    NAME, LABEL = "whole_track", "Track"

    def press(self, ctx: Any) -> str:
        if len(boxes := self.selected_boxes(ctx)[0]) > 1:
            raise InputError("Select one crop, to see its track.")
        self.controller.offer_track(*boxes)
        ctx.ops.close_sample()
        _clear_selection(ctx)
        ctx.ops.set_spaces(name=WORKSPACE)
        return "Here is its track."


class ConfirmRest(_Button):
    NAME, LABEL, SUBMIT = "confirm_rest", "Confirm rest", "Confirm"

    def applies(self, ctx: Any) -> bool:
        return _shows_crops(ctx) and not ctx.current_sample

    def ask(self, ctx: Any, inputs: Any) -> None:
        boxes, rest = self._waiting(ctx)
        question = f"Have you looked at the {counted(len(boxes), 'crop')} shown?"
        effect = "Red ones will be rejected, and the others accepted as the class shown."
        inputs.view("question", types.Notice(label=f"{question} {effect}{rest}"))

    def press(self, ctx: Any) -> str:
        boxes, rest = self._waiting(ctx)
        self.controller.confirm(boxes, purpose_of_view(ctx.view))
        return self.refreshed(ctx, f"Confirmed {len(boxes)}.{rest}")

    def _waiting(self, ctx: Any) -> tuple[Seen, str]:
        """The crops with no verdict that have been on the screen, and a sentence on the rest."""
        seen = _seen_boxes(ctx)
        waiting = set(_in_sight(ctx).exists(f"{FIELD}.verdict", False).values("id")) if _shows_crops(ctx) else set()
        if not 0 < len(waiting) <= _MAX_CONFIRMED_AT_ONCE:
            raise InputError(f"Open a view with from 1 to {_MAX_CONFIRMED_AT_ONCE} crops that have no verdict.")
        bad = self.controller.bad_boxes(self.controller.frames_with(waiting)) & waiting
        rest = _unseen(len(waiting - bad - seen.keys()))
        rest += f" Bad boxes stay out until they are redrawn: {len(bad)}." * bool(bad)
        if not (boxes := {key: seen[key] for key in (waiting - bad) & seen.keys()}):
            if not waiting & seen.keys():
                self.controller.require_present(list(seen)[-1:])  # The last that came into sight.
            raise InputError(f"There is nothing to confirm.{rest}")
        return boxes, rest


class MoreLikeThis(_Button):
    NAME, LABEL = "more_like_this", "Alike"

    def press(self, ctx: Any) -> str:
        if not (alike := self.controller.most_alike(self.selected_boxes(ctx)[0])):
            raise InputError("A box that was drawn has no stored embedding. Select one of the machine's.")
        view = self.controller.crops.view.select(alike, ordered=True)
        ctx.ops.close_sample()
        _clear_selection(ctx)
        ctx.ops.set_view(view)
        return "Sorted by similarity."


class Edit(_Button):
    NAME, LABEL = "edit", "Edit"

    def applies(self, ctx: Any) -> bool:
        return True

    def press(self, ctx: Any) -> str:
        frames, box_id = self.controller.frames_of(_samples(ctx))
        is_in_full = not frames and ctx.request_params.get("view_name") == IN_FULL_VIEW
        self.controller.editing.offer(frames, **{"list": IN_FULL} if is_in_full else {"box": box_id})
        ctx.ops.close_sample()
        _clear_selection(ctx)
        ctx.ops.set_spaces(name=EDITOR_WORKSPACE)
        return ""


class NextRound(_Button):
    NAME, LABEL = "next_round", "Learn"

    def applies(self, ctx: Any) -> bool:
        return not ctx.current_sample

    @property
    def config(self) -> Any:
        return operators.OperatorConfig(self.NAME, label=self.LABEL, view_target=False, execute_as_generator=True)

    def execute(self, ctx: Any) -> Any:
        yield ctx.ops.notify("Learning from your verdicts.", variant="info")
        try:
            changes = self.controller.next_round()
        except InputError as error:
            yield ctx.ops.notify(str(error), variant="warning")
            return
        yield ctx.ops.clear_selected_samples()
        yield ctx.ops.set_view(name=FIRST_VIEW)
        yield ctx.ops.reload_dataset()
        if self.controller.learner.refit.state == "running":
            changes += " A new fit goes on in the background, and the Review tab shows how far it is."
        yield ctx.ops.notify(changes, variant="success")


BUTTONS = (Accept, Reject, Reclassify, WholeTrack, ConfirmRest, MoreLikeThis, Edit, NextRound)


def _samples(ctx: Any) -> list[str]:
    return [ctx.current_sample] if ctx.current_sample else ctx.selected


def _seen_samples(ctx: Any) -> dict[str, list[Document]]:
    """The boxes of each crop or frame that has been on the screen, latest last. plugin/panel.js sends them."""
    return dict(ctx.params.get("seen") or [])


def _seen_on(ctx: Any, sample_id: str | None) -> Seen:
    return {box["_id"]: box for box in _seen_samples(ctx).get(sample_id or "", [])}


def _seen_boxes(ctx: Any) -> Seen:
    return {box["_id"]: box for boxes in _seen_samples(ctx).values() for box in boxes}


def _unseen(count: int) -> str:
    return f" Not yet scrolled into sight, and so left alone: {count}." * bool(count)


def _shows_crops(ctx: Any) -> bool:
    """Read from the view's description, since loading it for every button would slow each click."""
    return any(stage["_cls"].endswith(".ToPatches") for stage in ctx.request_params.get("view") or [])


def _in_sight(ctx: Any) -> fo.DatasetView:
    """`ctx.view` leaves out the sidebar's filters wherever a saved view is open."""
    asked = ctx.request_params
    return get_view(
        ctx.dataset, stages=asked.get("view"), filters=asked.get("filters"), extended_stages=asked.get("extended")
    )


def _clear_selection(ctx: Any) -> None:
    ctx.ops.clear_selected_samples()
    ctx.ops.clear_selected_labels()
