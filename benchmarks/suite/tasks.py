"""The suite. Nothing is trained on a task that is held aside until the defaults are final."""

import hard_tasks
from suite import admission, battery, connect_four, dispatch, jobs, route, snake, stock, tank
from suite import outside_rules as rules
from suite.task import Task

OWN = {
    "stock": Task(stock.Stock, "operations", "order up to a level for each weekday", stock.order_up_to),
    "dispatch": Task(dispatch.Dispatch, "rows", "soonest arrival", dispatch.soonest_arrival),
    "jobs": Task(jobs.Jobs, "rows", "apparent tardiness cost", jobs.apparent_tardiness_cost),
    "route": Task(route.Route, "rows", "nearest neighbour", route.nearest_neighbour),
    "battery": Task(battery.Battery, "control", "two price thresholds", battery.price_thresholds),
    "connect-four": Task(connect_four.ConnectFour, "board", "win, block, centre", connect_four.win_block_centre),
    "admission": Task(
        admission.Admission, "operations", "dynamic programming", admission.optimal, is_optimal=True, held_aside=True
    ),
    "tank": Task(tank.Tank, "control", "PID", tank.pid, held_aside=True),
    "snake": Task(snake.Snake, "board", "safe move towards the food", snake.towards_food, held_aside=True),
}

OUTSIDE = {
    # A step of highway-env takes tens of milliseconds.
    "highway": Task("highway_env:highway-fast-v0", "driving", "keep a gap, overtake", rules.keep_a_gap, episodes=30),
    "repeat-previous": Task(
        "popgym:popgym-RepeatPreviousEasy-v0", "memory", "perfect recall", rules.repeat_previous, is_optimal=True
    ),
    "breakout": Task("MinAtar/Breakout-v1", "board", "meet the ball", rules.meet_the_ball),
    # Without a limit, a good player's episode would not end.
    "flappy-bird": Task(
        "flappy_bird_gymnasium:FlappyBird-v0",
        "control",
        "flap above the next pipe",
        rules.flap_above_the_pipe,
        args={"use_lidar": False, "score_limit": 20},
    ),
    # Every episode has the same prices, so an agent is scored on the days that it learned from.
    "trading": Task("gym_anytrading:stocks-v0", "trading", "buy and hold", rules.buy_and_hold, episodes=10),
    "fetch-reach": Task("FetchReach-v4", "robot", "straight to the goal", rules.straight_to_the_goal),
    "roundabout": Task(
        "highway_env:roundabout-v1", "driving", "give way", rules.give_way, held_aside=True, episodes=50
    ),
    "position-only-cartpole": Task(
        "popgym:popgym-PositionOnlyCartPoleEasy-v0",
        "memory",
        "never falls",
        rules.balance_by_differences,
        is_optimal=True,
        held_aside=True,
    ),
    # An episode has 2,500 steps.
    "freeway": Task(
        "MinAtar/Freeway-v1", "board", "cross when clear", rules.cross_when_clear, held_aside=True, episodes=30
    ),
}

SPARSE = {
    "rooms": Task(hard_tasks.Rooms, "sparse", "reaches the prize", solved=9.0),
    "zigzag": Task(hard_tasks.Zigzag, "sparse", "reaches the prize", solved=0.95),
    "key-corridor": Task(hard_tasks.KeyCorridor, "sparse", "opens the door", solved=0.95, held_aside=True),
}

TASKS = OWN | OUTSIDE | SPARSE
