"""Loads stored and live policies, together with the tasks that they were trained on."""
