from zoo.api.choosing import Plan, Situation


def plan(situation: Situation) -> Plan:
    return Plan("ppo", {}, ["x"])
