"""What a model must hold, in plain Python. It keeps all that it is told, and sorts it out when it is asked."""

import copy


class Reference:
    def __init__(self):
        self.erased, self.named = {}, {}  # until when, by id; they outlast a restore
        self.state = {"events": [], "learned": 0, "rows": set(), "offset": None, "is_restored": False}

    def backup(self):
        return copy.deepcopy(self.state)

    def restore(self, state):
        self.state = copy.deepcopy(state) | {"is_restored": True}
        self._follow_links()

    def inherit(self, other):
        for ours, theirs in ((self.erased, other.erased), (self.named, other.named)):
            ours |= {user: max(until, ours.get(user, 0)) for user, until in theirs.items()}
        self._follow_links()

    def learn(self, event):
        if event["type"] == "delete_user":
            for times in (self.erased, self.named):
                times[event["user"]] = max(event["timestamp"], times.get(event["user"], 0))
        self.state["learned"] += event["type"] == "purchase" and self._stands(event)
        self.state["events"].append(event)
        self._follow_links()

    def _follow_links(self):
        for link in self._of("link") * 2:
            account, alias = link["user"], link["alias"]
            if until := max(self.erased.get(account, 0), self.named.get(alias, 0)):
                self.erased |= {account: until, alias: max(until, self.erased.get(alias, 0))}

    def _of(self, *types):
        return sorted(
            (event for event in self.state["events"] if event["type"] in types), key=lambda each: each["timestamp"]
        )

    def _stands(self, event):
        until = self.erased.get(event["user"], 0)
        return not until if event.get("is_undated") else event["timestamp"] > until

    def user(self, name):
        """Their purchases with their times, and their features. None if nothing is known."""
        links = [link for link in self._of("link") if self._stands(link) and link["alias"] not in self.erased]
        account = next((link["user"] for link in links if link["alias"] == name), name)
        ids = {account, *(link["alias"] for link in links if link["user"] == account)}
        own = [event for event in self._of("purchase", "user") if event["user"] in ids and self._stands(event)]
        features = {field: value for event in own for field, value in event.get("features", {}).items()}
        history = [(event["item"], event["timestamp"]) for event in own if event["type"] == "purchase"]
        return (history, features) if own or len(ids) > 1 else None

    def item(self, name):
        """Whether it is available, and its features."""
        held = None
        for event in self._of("item", "delete_item"):
            if event["item"] == name and event["type"] == "delete_item":
                held = None
            elif event["item"] == name:
                available, features = held or (True, {})
                held = event.get("available", available), features | event.get("features", {})
        return held and (held[0], {field: value for field, value in held[1].items() if value is not None})
