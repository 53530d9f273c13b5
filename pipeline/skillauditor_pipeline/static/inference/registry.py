"""The handlers and limits that permission inference passes to the analyzer."""

from skillauditor_pipeline.static.analyzer import HandlerRegistry
from skillauditor_pipeline.static.dataflow.limits import AnalysisLimits
from skillauditor_pipeline.static.dataflow.values import MAX_ALTERNATIVES
from skillauditor_pipeline.static.inference import (
    auxiliary,
    file_calls,
    file_commands,
    inline_code,
    interpreters,
)

INFERENCE_HANDLERS = HandlerRegistry(
    dispatch_command=file_commands.dispatch_command,
    dispatch_call=file_calls.dispatch_call,
    context_class=interpreters.InferenceContext,
    ast_interpreter_class=interpreters.InferenceAstInterpreter,
    shell_interpreter_class=interpreters.InferenceShellInterpreter,
    has_commands=inline_code.has_any_command,
    file_handlers=(auxiliary.analyze_auxiliary_file,),
)
INFERENCE_LIMITS = AnalysisLimits(
    budget_multiplier=4,
    max_function_visits=24,
    max_shell_function_revisits=24,
    max_program_names=MAX_ALTERNATIVES,
)
