"""The one place that states the version. The build reads it from here."""

VERSION = "0.4.0"
