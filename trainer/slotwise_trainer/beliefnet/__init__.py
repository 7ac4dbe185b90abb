"""`beliefnet`: one uplink network for every table, trained by evolution strategies."""
