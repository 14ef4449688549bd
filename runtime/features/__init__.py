"""What a session can do beyond the bare loop. Each feature is one file or folder, and imports no other."""

from runtime.agent.feature import Feature
from runtime.features.ask_user import AskUser
from runtime.features.coding import Coding
from runtime.features.coding.warm_up import SandboxWarmUp
from runtime.features.compaction import Compactor
from runtime.features.cronjob import CronJobs
from runtime.features.delegation import Delegation
from runtime.features.instructions import Instructions
from runtime.features.lsp.diagnostics import Diagnostics
from runtime.features.lsp.symbols import Symbols
from runtime.features.mcp import McpServers
from runtime.features.memory import Memory
from runtime.features.mode_commands import ModeCommands
from runtime.features.model_commands import ModelCommands
from runtime.features.present_plan import PresentPlan
from runtime.features.review import Review
from runtime.features.session_search import SessionSearch
from runtime.features.skills import Skills
from runtime.features.specify import Specify
from runtime.features.status import Status
from runtime.features.thread_cleanup import Pruning
from runtime.features.thread_commands import ThreadCommands
from runtime.features.titles import Titles
from runtime.features.undo import Undo
from runtime.features.vision import Vision
from runtime.features.web import WebExtract

# Hooks run, and tools are offered, in this order.
FEATURES: tuple[type[Feature], ...] = (
    Instructions,
    Coding,
    SandboxWarmUp,
    Undo,
    ModeCommands,
    ModelCommands,
    Status,
    ThreadCommands,
    Diagnostics,
    Symbols,
    AskUser,
    PresentPlan,
    WebExtract,
    SessionSearch,
    Delegation,
    Review,
    Specify,
    CronJobs,
    Skills,
    Titles,  # before a turn waits for its MCP servers
    McpServers,
    Memory,
    Vision,
    Compactor,  # after whatever adds to the request
    Pruning,
)
