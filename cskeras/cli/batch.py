"""Running a conversion over files and directories."""

import argparse
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import NamedTuple, cast

from rich.console import Console
from rich.progress import track

from cskeras import hardware
from cskeras.cli import common
from cskeras.io import outputs
from cskeras.io.atomic import check_file_type
from cskeras.io.paths import check_directory_name, check_suffix, is_directory_path
from cskeras.io.prefetch import prefetch_batches
from cskeras.sampling import Measurements


class Job[Input](NamedTuple):
    """An input file, its output file, and the input's `content` or the `error` in reading it."""

    source: Path
    target: Path
    content: Input
    error: Exception | None = None


def plan_jobs(
    arguments: argparse.Namespace,
    input_suffixes: Sequence[str],
    output_suffixes: Sequence[str],
    content: str,
) -> dict[Path, Path]:
    """Check every output, and return the input file for each one that is to be written.

    One input file goes to `--output` itself, unless that is a directory. Otherwise `--output` is
    a directory that mirrors the inputs.

    Args:
        arguments: With `inputs` and the options of `add_output_options`.
        input_suffixes: The suffixes to search directories for.
        output_suffixes: The accepted suffixes of an output file. A directory gets the first.
        content: What an output contains, for error messages.
    """
    paths, output = arguments.inputs, Path(arguments.output)
    auxiliary_inputs = common.list_auxiliary_inputs(arguments)
    is_batch = len(paths) > 1 or paths[0].is_dir() or is_directory_path(arguments.output)
    if is_batch:
        check_directory_name(arguments.output, "a directory for several inputs")
        check_file_type(output, is_directory=True)
        inputs = outputs.list_inputs(paths, input_suffixes, excluded=auxiliary_inputs)
        if not inputs:
            raise ValueError(f"{paths[0]} has no input besides the --patterns or --offset file.")
        jobs = outputs.map_output_paths(inputs, output, output_suffixes[0])
    else:
        check_suffix(output, output_suffixes, content)
        jobs = {output: paths[0]}
    selected = common.select_outputs(arguments, jobs, jobs.values(), create_parents=is_batch)
    return {target: jobs[target] for target in selected}


def run_jobs[Input, Result](
    arguments: argparse.Namespace,
    jobs: dict[Path, Path],
    description: str,
    read: Callable[[Path], Input],
    convert: Callable[[list[Job[Input]]], Sequence[Result]],
    write: Callable[[Path, Result], None],
) -> int:
    """Run each job despite failures, and return the exit status.

    Args:
        arguments: With the options of `add_output_options`.
        jobs: The input file for each output file.
        description: The label of the progress bar.
        read: Reads an input file. It runs on another thread, one batch ahead.
        convert: Returns the result of each job. Jobs that read `Measurements` come in batches.
        write: Writes one result.
    """
    failure_count, console = 0, Console(stderr=True)

    def read_job(target: Path, source: Path) -> Job[Input]:
        try:
            return Job(source, target, read(source))
        except common.USER_ERRORS as error:
            return Job(source, target, cast(Input, None), error)

    def convert_jobs() -> Iterator[tuple[Job[Input], Sequence[Result]]]:
        read_jobs = starmap(read_job, jobs.items())
        for batch in prefetch_batches(read_jobs, _count_pixels, hardware.get_batch_pixel_count()):
            # Only a batch's last job may be of another kind. Jobs without a result run again
            # alone, so that an error names its file.
            results: Sequence[Result] = []
            with suppress(*common.USER_ERRORS):
                results = convert([job for job in batch if _count_pixels(job) < math.inf])
            yield from ((job, results[index : index + 1]) for index, job in enumerate(batch))

    is_quiet = len(jobs) == 1 or not console.is_terminal
    for job, results in track(
        convert_jobs(), description, len(jobs), console=console, disable=is_quiet
    ):
        try:
            if job.error is not None:
                raise job.error
            (result,) = results or convert([job])
            # Another process may have created the output since the job was planned.
            needs_check = arguments.if_exists != "overwrite" and job.target.exists()
            if not needs_check or common.select_outputs(arguments, [job.target], [job.source]):
                job.target.parent.mkdir(parents=True, exist_ok=True)
                write(job.target, result)
        except common.USER_ERRORS as error:
            failure_count += 1
            common.print_error(error if str(job.source) in str(error) else f"{job.source}: {error}")
    if failure_count and len(jobs) > 1:
        common.print_error(f"{failure_count} of {len(jobs)} files failed.")
    return int(failure_count > 0)


def _count_pixels(job: Job) -> float:
    """Return the size of a job within a batch, which is infinite if it must run alone."""
    is_batched = isinstance(job.content, Measurements)
    return math.prod(job.content.image_shape) if is_batched else math.inf
