"""The jobs. Each chooses an objective, a canvas and a schedule for the layers below."""
