"""For a policy that has stalled: a search for better episodes, and teaching it to play them."""
