"""What on-policy agents share. The PPO update is in `ppo`."""
