"""Sync insertion: flags and barriers between just the pipes that conflict."""
