// JSON values in session storage, which persists across reloads and is private to one browser tab.

/** Return the value stored under `key`, or null. */
export const loadSessionValue = (key) => JSON.parse(sessionStorage.getItem(key));

/** Store `value` under `key`. */
export const saveSessionValue = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));
