"""Separates the requests of several agents that one list interleaves, by their block ids."""

import bisect
import itertools
import operator
from collections import defaultdict

from m3gate.traffic.traces import Request

TIME_EPSILON_S = 1e-6
# AgentX treats a conversation as new if it resumes after MAX_GAP_S and reuses less than MIN_OVERLAP of its blocks.
MAX_GAP_S = 3600
MIN_OVERLAP = 0.5
MAX_CANDIDATES = 32  # only this many of the most recent chains are considered as a predecessor

Chain = list[Request]  # requests in time order


def get_common_prefix_length(old_ids: list[int], new_ids: list[int]) -> int:
    if new_ids[: len(old_ids)] == old_ids:
        return len(old_ids)
    mismatch_indices = itertools.compress(itertools.count(), map(operator.ne, old_ids, new_ids))  # loops in C
    return next(mismatch_indices, len(new_ids))


def _can_follow(earlier: Request, later: Request) -> bool:
    return earlier.model == later.model and earlier.end_s <= later.start_s + TIME_EPSILON_S


def _find_extended_chain(request: Request, chains_by_last_id: dict[int, list[Chain]]) -> Chain | None:
    """Returns the chain whose last prompt is the longest prefix of the prompt of `request`."""
    block_ids = request.block_ids
    candidates = []
    for last_id in sorted(chains_by_last_id.keys() & block_ids):
        candidates += chains_by_last_id[last_id][-MAX_CANDIDATES:]
    for chain in sorted(candidates, key=lambda candidate: -len(candidate[-1].block_ids)):
        previous_ids = chain[-1].block_ids
        if _can_follow(chain[-1], request) and block_ids[: len(previous_ids)] == previous_ids:
            return chain
    return None


def _build_prefix_chains(requests: list[Request]) -> list[Chain]:
    """Groups `requests` into chains in which each prompt is a prefix of the next."""
    chains: list[Chain] = []
    chains_by_last_id: dict[int, list[Chain]] = defaultdict(list)
    for request in requests:
        chain = _find_extended_chain(request, chains_by_last_id)
        if chain is None:
            chain = []
            chains.append(chain)
        else:
            last_id = chain[-1].block_ids[-1]
            chains_by_last_id[last_id] = [other for other in chains_by_last_id[last_id] if other is not chain]
        chain.append(request)
        chains_by_last_id[request.block_ids[-1]].append(chain)
    return chains


def _list_continuations(chains: list[Chain]) -> list[tuple[int, int]]:
    """Returns the indices of each chain and of a later one that could continue it.

    They are sorted by descending common prefix, and then by the time between the chains.
    """
    indices_by_end = sorted(range(len(chains)), key=lambda index: chains[index][-1].end_s)
    end_times = [chains[index][-1].end_s for index in indices_by_end]
    continuations = []
    for later_index, chain in enumerate(chains):
        first_request = chain[0]
        ended_count = bisect.bisect_right(end_times, first_request.start_s + TIME_EPSILON_S)
        for earlier_index in indices_by_end[max(ended_count - MAX_CANDIDATES, 0) : ended_count]:
            last_request = chains[earlier_index][-1]
            if earlier_index >= later_index or not _can_follow(last_request, first_request):
                continue
            prefix_length = get_common_prefix_length(last_request.block_ids, first_request.block_ids)
            gap_s = first_request.start_s - last_request.end_s
            if prefix_length and (gap_s <= MAX_GAP_S or prefix_length >= MIN_OVERLAP * len(last_request.block_ids)):
                continuations.append((-prefix_length, gap_s, earlier_index, later_index))
    return [(earlier_index, later_index) for _, _, earlier_index, later_index in sorted(continuations)]


def _match_successors(chains: list[Chain]) -> dict[int, int]:
    """A chain ends when its context is compacted or edited. Maps its index to that of the chain that continues it."""
    successors: dict[int, int] = {}
    matched_indices = set()
    for earlier_index, later_index in _list_continuations(chains):
        if earlier_index not in successors and later_index not in matched_indices:
            successors[earlier_index] = later_index
            matched_indices.add(later_index)
    return successors


def _join_chains(chains: list[Chain]) -> list[Chain]:
    """Concatenates each chain with its successors, which gives one chain for each agent."""
    successors = _match_successors(chains)
    agents = []
    for first_index in sorted(set(range(len(chains))).difference(successors.values())):
        agent = list(chains[first_index])
        index = first_index
        while index in successors:
            index = successors[index]
            agent += chains[index]
        agents.append(agent)
    return agents


def _is_preamble(agent: Chain, other_agents: list[Chain]) -> bool:
    """A single first request that shares no prefix, such as one that generates a title, is not the main agent."""
    first_id = agent[0].block_ids[0]
    return len(agent) == 1 and all(request.block_ids[0] != first_id for other in other_agents for request in other)


def split_agents(requests: list[Request]) -> list[Chain]:
    """Returns each agent's requests. The main agent is first, and includes any preamble and requests without ids."""
    sorted_requests = sorted(requests, key=lambda request: request.start_s)
    agents = _join_chains(_build_prefix_chains([request for request in sorted_requests if request.block_ids]))
    main_count = 2 if agents and _is_preamble(agents[0], agents[1:]) else 1
    main_identities = {id(request) for agent in agents[:main_count] for request in agent}
    main_agent = [request for request in sorted_requests if id(request) in main_identities or not request.block_ids]
    return [main_agent, *agents[main_count:]]
