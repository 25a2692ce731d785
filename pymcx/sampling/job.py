"""One fit, from a model and checked options to ArviZ's object."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pymcx import resources, seeds
from pymcx.errors import ArgumentError, ModelError, SamplingError, nearest
from pymcx.interrupts import uninterrupted
from pymcx.model.checks.structure import forgotten_observations
from pymcx.model.inspection.points import check_point
from pymcx.model.model import Model
from pymcx.model.target.counts import Windows, flattened
from pymcx.model.target.posterior import target_of
from pymcx.results.diagnostics import ladder, recording, rejections
from pymcx.results.diagnostics.arrays import FitArrays
from pymcx.results.diagnostics.convergence import MOST_MEASURED, distrust
from pymcx.results.diagnostics.mixing import RHAT_LIMIT, measure, summary_figures
from pymcx.results.diagnostics.windows import window_findings
from pymcx.results.draws import Draws
from pymcx.results.fit import make_fit
from pymcx.sampling import footprint
from pymcx.sampling.adaptation.search import UNCONFIRMED_MODE
from pymcx.sampling.checkpoint.checkpoint import Checkpoint
from pymcx.sampling.handover import Handover
from pymcx.sampling.options import Options
from pymcx.sampling.run import devices
from pymcx.sampling.run.blocks import Settings
from pymcx.sampling.run.dask import Cluster
from pymcx.sampling.run.executors import Executor, Serial, Threads
from pymcx.sampling.run.loop import Loop
from pymcx.sampling.run.progress import shown
from pymcx.sampling.run.tally import Tally
from pymcx.sampling.steps import method_names, plan_for, windows_for
from pymcx.sampling.tempering.runner import runner_for
from pymcx.target import Target

ESS_CAP = 100  # with min_ess, the most draws, as a multiple of `draws`
ESS_MARGIN = 1.1  # over the draws that the present ESS says will be needed
LEAST_GROWTH, MOST_GROWTH = 1.25, 8.0  # from one look at the ESS to the next
PILOT_DRAWS = 64  # for each chain of a run that only places the windows of counts
_UNCHECKED = "Its convergence has not been checked: use pm.diagnose(fit)."


class Outcome(NamedTuple):
    """A fit, with the texts of its warnings: plain ones, and the `ConvergenceWarning` if it has one."""

    fit: Any
    notices: list[str]
    distrust: str | None
    handover: Handover | None = None


def run_job(
    model: Model, options: Options, client: Any = None, progress: bool = False, stopped: Callable[[], bool] = bool
) -> Outcome:
    """`stopped` stands for Ctrl-C in a thread that cannot receive it."""

    def attempt(is_pilot: bool) -> tuple["_Job", Outcome]:
        with contextlib.ExitStack() as stack:
            job = _Job(model, _for_pilot(options) if is_pilot else options, stack, windows, is_pilot)
            with shown(job.loop.status, progress):
                return job, job.run(None if is_pilot else client, stopped)

    with resources.one_blas_thread:
        windows = windows_for(model, options.method, options.step)
        while windows.by_name:  # Short runs find where the counts without a bound have their mass.
            try:
                pilot, _ = attempt(is_pilot=True)
            except SamplingError:  # One undefined value of a count spoils its sum. Steps go round it, and report it.
                windows.by_name.clear()
                break
            if pilot.loop.ending == "stopped":
                raise KeyboardInterrupt
            if not pilot.cut:
                break
        while True:
            job, outcome = attempt(is_pilot=False)
            if not job.cut or options.checkpoint is not None:  # Stored draws are never thrown away.
                return outcome


def _for_pilot(options: Options) -> Options:
    """Its seed is fixed, so that a run that is resumed has the windows that it began with."""
    chains = options.chains if isinstance(options.init, Sequence) else None
    short = dataclasses.replace(options, draws=PILOT_DRAWS, thin=1, chains=chains, min_ess=None, seed=0)
    return dataclasses.replace(short, keep=None, checkpoint=None, save_warmup=False, doublings=0)


class _Job:
    def __init__(
        self, model: Model, options: Options, stack: contextlib.ExitStack, windows: Windows, is_pilot: bool
    ) -> None:
        self.model, self.options, self.windows, self.is_pilot = model, options, windows, is_pilot
        self.cut: list[str] = []  # The counts whose windows turned out too small.
        self.plan, self.trace = plan_for(model, options.method, options.step, windows.by_name), model.record.trace
        self.target = target = target_of(model.record, self.plan)
        self.names = _kept_names(target, options)
        chains = options.chains or devices.default_chains(target, options.device)
        if isinstance(options.init, Mapping):
            init = [check_point(self.trace, options.init, partial=True)] * chains
        else:
            init = [check_point(self.trace, point, partial=True) for point in options.init or ()]
        kernel = "hmc" if options.method in ("metropolis", "tempered") else options.method
        settings = Settings(
            seed=seeds.resolve(options.seed),
            chains=chains,
            width=devices.block_width(target, options.device, chains),
            tune=options.tune,
            thin=options.thin,
            method=kernel,
            target_accept=options.target_accept,
            handover=None if windows.can_sum else options.handover,  # The other run may have had another plan.
            init=init,
            device=options.device,
            is_tempered=options.method == "tempered",
            warm_start=options.earlier_fit.warm_start(self.trace, target, kernel) if options.earlier_fit else None,
        )
        self.checkpoint = None
        if options.checkpoint is not None:
            self.checkpoint = stack.enter_context(contextlib.closing(Checkpoint(options.checkpoint)))
            settings = self.checkpoint.prepare(model.record, target, options, settings)
        footprint.Footprint(target, settings, self.names, options.save_warmup).check(options.draws)
        runner = runner_for(target, settings, options.cores)
        self.loop = Loop(runner, self.names, options.save_warmup, self.checkpoint is not None)
        self.loop.aim_at(options.draws)
        self.attrs: dict[str, Any] = {"seed": str(settings.seed)}
        if self.checkpoint is not None:
            self.checkpoint.resume(self.loop)
            steps = max(self.loop.tally(number).steps for number in range(settings.blocks))
            self.attrs = {"seed": str(self.checkpoint.seed), "resumed_from": steps}

    @property
    def settings(self) -> Settings:
        return self.loop.settings

    def _footprint(self) -> footprint.Footprint:
        return footprint.Footprint(self.target, self.settings, self.names, self.options.save_warmup)

    def _executor(self, client: Any) -> Executor:
        if client is not None:
            return Cluster(client, self.model, self.options, self.settings, self.windows.by_name)
        runner, blocks = self.loop.runner, self.settings.blocks
        # With halves, the next turn runs while this thread converts the draws of the last.
        if (blocks > 1 or runner.is_halved) and (cores := self.options.cores or resources.allowed_cores()) > 1:
            return Threads(runner, min(cores, blocks))
        return Serial(runner)

    def run(self, client: Any, stopped: Callable[[], bool]) -> Outcome:
        loop, executor, shortfall = self.loop, self._executor(client), None
        try:
            loop.run(executor, stopped)
            for _ in range(self.options.doublings):
                suspects = measure(FitArrays(loop.kept.draws(loop.goal).values), MOST_MEASURED)
                if not any(x.fails for x in suspects) or not self._footprint().fits(2 * loop.goal):
                    break
                loop.aim_at(2 * loop.goal)
                loop.run(executor, stopped)
            if self.options.min_ess is not None:
                shortfall = self._reach(self.options.min_ess, lambda: loop.run(executor, stopped))
            if self.windows.by_name:
                points = flattened(loop.kept.held(loop.goal, None).joint())
                self.cut = self.windows.revise(points, fit_closely=self.is_pilot)
            loop.ending = "done"
        except KeyboardInterrupt:
            loop.ending = "stopped"
        finally:
            loop.ending = loop.ending or "failed"
            notices = self._wind_up(executor) + forgotten_observations(self.trace)
        if loop.ending == "stopped":
            return self._cut_short(notices)
        if self.is_pilot:
            return Outcome(None, notices, None)
        fit = None
        try:
            fit = self._fit(loop.goal, None)
            doubts = distrust(fit)
        except KeyboardInterrupt:
            fit = self._fit(loop.goal, None) if fit is None else fit
            return Outcome(fit, [*notices, f"The run was interrupted after its last draw. {_UNCHECKED}"], shortfall)
        handover = Handover(first.state.position.copy(), first.tuning) if (first := loop.blocks[0]) else None
        return Outcome(fit, notices, "\n".join(filter(None, [shortfall, doubts])), handover)

    def _cut_short(self, notices: list[str]) -> Outcome:
        """The check of convergence is left out, since on a long run it would not answer within a second."""
        blocks, count = self.loop.largest_rectangle()
        if not count:
            raise KeyboardInterrupt
        self.attrs["interrupted"] = 1  # netCDF has no truth values
        chains = sum(len(self.settings.chains_of(block)) for block in blocks)
        notice = (
            f"The run was interrupted. This fit has {count:,} of {self.loop.goal:,} draws, for {chains} of "
            f"{self.settings.chains} chains. {_UNCHECKED}"
        )
        return Outcome(self._fit(count, blocks if chains < self.settings.chains else None), [*notices, notice], None)

    def _wind_up(self, executor: Executor) -> list[str]:
        """Ends all work and saves it. A failure to save is returned, since it is no reason to lose the draws."""
        turns = executor.close()
        notices = executor.remote.notices if isinstance(executor, Cluster) else []
        try:
            with uninterrupted():
                for turn in turns:
                    self.loop.record(turn)
                if self.checkpoint is not None:
                    notices += self.checkpoint.notices
                    try:
                        self.checkpoint.save()
                    except SamplingError as error:
                        notices.append(str(error))
        except KeyboardInterrupt:
            self.loop.ending = "stopped"
        return notices

    def _reach(self, min_ess: float, run: Callable[[], None]) -> str | None:
        """Runs on until the draws are enough, or else returns why they cannot be.

        When it looks depends on the draws alone, so a run that is resumed, or spread differently, is just as long.
        """
        cap = ESS_CAP * self.options.draws
        while True:
            count = self.loop.goal
            rhat, ess = summary_figures(self.loop.kept.draws(count).values, min_ess)
            if ess >= min_ess and rhat <= RHAT_LIMIT:
                return None
            lack = max(min_ess / max(ess, 1.0), (rhat - 1) / (RHAT_LIMIT - 1))  # both fall as 1 / draws
            wanted = min(math.ceil(count * min(max(ESS_MARGIN * lack, LEAST_GROWTH), MOST_GROWTH)), cap)
            if count == cap or not self._footprint().fits(wanted):
                break
            self.loop.aim_at(wanted)
            run()
        reason = f"its cap of {ESS_CAP} times draws" if count == cap else "all that fit in memory (see keep= and thin=)"
        return (
            f"min_ess={min_ess:g} was not reached in {count:,} draws a chain, which is {reason}. A variable still has "
            + (f"an ESS of {ess:,.0f}." if ess < min_ess else f"an R-hat of {rhat:.3f}, and the limit is {RHAT_LIMIT}.")
        )

    def _fit(self, count: int, numbers: list[int] | None) -> Any:
        loop, settings = self.loop, self.settings
        chosen = range(settings.blocks) if numbers is None else numbers
        tallies = [loop.tally(number) for number in chosen]
        total = sum(tallies, Tally())
        methods = method_names(self.plan, self.options.method)
        held = loop.kept.held(count, numbers)
        kept = Draws(held.values, held.stats)
        findings = recording.model_findings(self.trace, held, methods)
        findings += window_findings(self.trace, self.windows.outgrown, self.cut)
        if all(tally.unconfirmed_modes for tally in tallies):
            findings.append(UNCONFIRMED_MODE)
        attrs = self.attrs | {
            "tuning_steps": max(tally.warmup_steps for tally in tallies),
            "target_accept": json.dumps({x.tuning.method: x.tuning.target_accept for x in loop.blocks if x}),
            "step_methods": json.dumps(methods),
            **recording.as_attribute(findings),
            "faults": rejections.as_json(self.trace, held.joint(), total.faults),
            "proposals": total.proposals,
            "notes": json.dumps(total.notes),
        }
        if ladders := [(x.ladder, settings.chains_of(x.number)) for k in chosen if (x := loop.blocks[k]) and x.ladder]:
            trips = [count for x, chains in ladders for count in x.round_trips[: len(chains)]]
            attrs |= ladder.as_attribute([x.powers for x, _ in ladders], trips)
        if loop.warmup is None:
            return make_fit(self.trace, kept, attrs)
        lengths = [loop.warmup.counts[number] for number in chosen for _ in settings.chains_of(number)]
        attrs["warmup_steps"] = json.dumps(lengths)
        return make_fit(self.trace, kept, attrs, loop.warmup.padded(numbers))


def _kept_names(target: Target, options: Options) -> list[str]:
    if not target.values:
        raise ModelError("The model has no unobserved variable, so there is nothing to sample.")
    for name in options.keep or ():
        if name not in target.values:
            raise ArgumentError(f"keep= names {name!r}, which a fit does not hold. {nearest(name, target.values)}")
    return list(options.keep or target.values)
