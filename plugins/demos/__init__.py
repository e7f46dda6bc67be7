"""Demonstration sources: scripted, random and trained policies, files, Minari datasets and the keyboard."""
